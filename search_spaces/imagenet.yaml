# ResNet-50 on ImageNet (§3.3), on a SLURM cluster. Give settings.data and slurm.partition.
trainable: imagenet
trials: 32
budget: 24  # in full trainings, confirmation included: raise it with `trials`
space:
  penalty: [none, decay, sgm, uniform, weighted]
  lambda1: {low: 1e-6, high: 1e-2, log: true}
  lambda2: {low: 1e-6, high: 1e-2, log: true}
settings:
  data: data/imagenet
  depth: 50
  image_size: 224
  classes: {base: 400, validation: 100, test: 500}
  epochs: 90
  batch_size: 256
  optimizer: sgd
  lr: 0.1
  weight_decay: 1e-4
  schedule: cosine
  warmup: 0.05
# Table 2's rows. The paper gives no λs for ImageNet, so these are its values for Omniglot.
include:
  - {penalty: none}
  - {penalty: sgm, lambda1: 1e-4}
  - {penalty: uniform, lambda1: 1e-4, lambda2: 1e-4}
confirm: {top: 3, seeds: 5}
checkpoint_every: 5m
slurm:
  time: "12:00:00"
  workers: 8
  gpus: 1
  cpus: 12
  mem: 64G
