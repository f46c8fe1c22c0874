# A search for the best Omniglot recipe with the paper's network, chosen on validation alphabets.
trainable: omniglot
trials: 8
pruner: none
sampler: qmc
space:
  augment: {low: 0.5, high: 2.5}
  rotations: [true, false]
  mirrors: [true, false]
  pooling: [floor, ceil]
  distance: [l2, cosine]
  lr: {low: 2e-3, high: 1e-2, log: true}
  lambda1: {low: 1e-4, high: 3e-3, log: true}
settings:
  penalty: uniform
  lambda2: 1e-3
  epochs: 10
include:
  - {augment: 1, rotations: true, mirrors: true, pooling: ceil, distance: cosine, lr: 5e-3, lambda1: 3e-4}
  - {augment: 1, rotations: true, mirrors: false, pooling: floor, distance: cosine, lr: 5e-3, lambda1: 1e-3}
