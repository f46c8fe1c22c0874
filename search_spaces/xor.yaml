# XOR from its four corners (§3.1): all five penalty variants, in under a minute on two cores.
trainable: xor
trials: 144
space:
  penalty: [none, decay, sgm, uniform, weighted]
  lambda1: {low: 1e-5, high: 1, log: true}
  lambda2: {low: 1e-5, high: 1, log: true}
settings:
  hidden: 32
  optimizer: adam
  lr: 1e-2
  schedule: constant
  epochs: 10
  steps_per_epoch: 100
include:
  - {penalty: none}
  - {penalty: uniform, lambda1: 0.1, lambda2: 0.1}  # the paper's setting
# One seed says little here, and fresh seeds that all candidates share say much more: so many are raced.
confirm: {top: 12, seeds: 15}
