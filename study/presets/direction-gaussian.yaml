# The paper's Figure D.3: linear Gaussian variables in 100 dimensions.
name: direction-gaussian
replicates: 20

settings:
  scm: gaussian
  episodes: 200

arms:
  - name: fixed rate             # SGD on one sample at a time, T = 20
    sweep:
      inner_lr: [0.0001, 0.001]
  - name: all tuned
    search:
      trials: 24
      replicates: 3
      space:
        inner_lr: {low: 0.00001, high: 0.03, log: true}
        episode_length: {low: 2, high: 20, log: true}
        batch_size: {low: 1, high: 10, log: true}
        inner_optimizer: [sgd, rmsprop, adam]
  - name: gains                  # short runs that show what each model gains at each rate
    settings: {episodes: 10, hold: 1, trace_every: 0}
    sweep:
      coupling: [1, 10]          # at 10, the weights are standard normal
      inner_lr: [1e-9, 1e-8, 1e-7, 1e-6, 1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3]
