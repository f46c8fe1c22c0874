# A search for the best Omniglot recipe with a small residual network, chosen on validation alphabets.
trainable: omniglot
trials: 14
# Strong distortion and strong penalties start slowly.
pruner: none
space:
  augment: {low: 0.5, high: 2.5}
  mirrors: [false, true]
  lr: {low: 3e-3, high: 3e-2, log: true}
  lambda1: {low: 3e-4, high: 5e-2, log: true}
  lambda2: {low: 1e-6, high: 3e-4, log: true}
settings: {backbone: resnet9, filters: 32, penalty: uniform, rotations: true, distance: cosine, warmup: 0.1, epochs: 14}
include:
  - {augment: 1.5, mirrors: false, lr: 1e-2, lambda1: 1e-2, lambda2: 2e-5}
