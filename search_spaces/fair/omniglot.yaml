# Does the penalty help a narrow network on Omniglot? Run it once for each settings.penalty, each in its own --dir.
# Every variant then has the same budget for its rate, its weight decay and its λs, and the same fresh seeds.
trainable: omniglot
trials: 1000
budget: 24
space:
  lr: {low: 1e-3, high: 3e-2, log: true}
  weight_decay: {low: 1e-3, high: 1, log: true}
  lambda1: {low: 1e-4, high: 1e-1, log: true}
  lambda2: {low: 1e-5, high: 1e-1, log: true}
settings:
  {penalty: uniform, training_alphabets: 5, drawings: 5, epochs: 16, filters: 32, batch_size: 32, distance: cosine,
   optimizer: adamw, schedule: cosine, warmup: 0.2}
confirm: {top: 1, seeds: 5, controls: []}
