# Does the penalty help a frozen ResNet-50 on novel CIFAR-10 classes? compare.py runs this search once for each variant.
trainable: images
trials: 1000
budget: 12
space:
  lr: {low: 3e-5, high: 1e-2, log: true}
  weight_decay: {low: 1e-2, high: 100, log: true}
  lambda1: {low: 1e-4, high: 1, log: true}
  lambda2: {low: 1e-5, high: 1, log: true}
settings:
  {data: data/cifar10, penalty: uniform, backbone: resnet50.a1_in1k, frozen: true, shots: [1, 5], epochs: 8,
   optimizer: adamw, schedule: cosine}
