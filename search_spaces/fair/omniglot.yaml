# Does the penalty help a narrow network on little Omniglot data? compare.py runs this search once for each variant.
trainable: omniglot
trials: 1000
budget: 12
space:
  lr: {low: 2e-3, high: 3e-2, log: true}
  weight_decay: {low: 1e-2, high: 3, log: true}
  lambda1: {low: 1e-4, high: 1e-1, log: true}
  lambda2: {low: 1e-5, high: 1e-1, log: true}
settings:
  {penalty: uniform, training_alphabets: 5, drawings: 5, epochs: 12, filters: 32, batch_size: 32, distance: cosine,
   optimizer: adamw, schedule: cosine, warmup: 0.2}
