# Figure 3 under other widths, rates and training lengths, 100 seeds each.
trainable: xor
sampler: grid
pruner: none
test: all
space:
  penalty: [none, uniform]
  lambda2: [0, 0.1]
  hidden: [4, 8, 32, 128]
  lr: [1e-3, 1e-2, 1e-1]
  steps_per_epoch: [100, 1000, 4000]
  seed: {low: 0, high: 99}
settings: {lambda1: 0.1, epochs: 1}
