# Low-shot learning on your own class folders, with a frozen pretrained backbone. Give settings.data.
trainable: images
trials: 64
space:
  penalty: [none, decay, sgm, uniform, weighted]
  lambda1: {low: 1e-4, high: 1, log: true}
  lambda2: {low: 1e-5, high: 1e-1, log: true}
  lr: {low: 3e-5, high: 1e-2, log: true}
settings:
  data: data/photos
  backbone: resnet50.a1_in1k
  frozen: true
  image_size: 224
  shots: [1, 5]
  epochs: 8
  optimizer: adamw
  schedule: cosine
include:
  - {rank: 0, penalty: none, lr: 1e-3}  # the backbone's own embeddings, in case no projection beats them
confirm: {top: 3, seeds: 5}
