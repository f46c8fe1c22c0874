# Does the penalty help on a frozen ResNet-50, for novel CIFAR-10 classes? Give settings.data, as class folders.
# Run it once for each settings.penalty, each in its own --dir: every variant has the same budget and fresh seeds.
trainable: images
trials: 1000
budget: 24
space:
  lr: {low: 1e-4, high: 1e-1, log: true}
  weight_decay: {low: 1e-3, high: 10, log: true}
  lambda1: {low: 1e-5, high: 1e-1, log: true}
  lambda2: {low: 1e-5, high: 1e-1, log: true}
settings:
  {data: data/cifar10, penalty: uniform, backbone: resnet50.a1_in1k, frozen: true, shots: [1, 5], epochs: 8,
   optimizer: adamw, schedule: cosine}
confirm: {top: 1, seeds: 5, controls: []}
