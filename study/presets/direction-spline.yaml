# The paper's Figure D.2: mixture density networks on a spline SCM.
name: direction-spline
replicates: 20

settings:
  scm: spline
  episodes: 500

arms:
  - name: paper's text           # SGD at 0.01 on one sample at a time, T = 20
    sweep:
      hidden_layers: [2, 1]
  - name: frozen
    settings: {method: frozen}
    sweep:
      hidden_layers: [2, 1]
  - name: all tuned
    search:
      trials: 48
      replicates: 8
      space:
        inner_lr: {low: 0.001, high: 0.2, log: true}
        episode_length: {low: 10, high: 200, log: true}
        batch_size: {low: 1, high: 50, log: true}
        inner_optimizer: [sgd, rmsprop, adam]
        hidden_layers: [1, 2]
