trainable: moons:Moons
trials: 12
space:
  width: [16, 64]
  lambda1: {low: 1e-5, high: 1e-1, log: true}
confirm: {top: 2, seeds: 3}
