# The paper's Figure D.2: mixture density networks on a spline SCM.
name: direction-spline
replicates: 20

settings:
  scm: spline
  episodes: 500

arms:
  - name: paper's text           # SGD at 0.01 on one sample at a time, T = 20
  - name: all tuned
    search:
      trials: 32
      replicates: 6
      space:
        inner_lr: {low: 0.0001, high: 0.1, log: true}
        episode_length: {low: 10, high: 200, log: true}
        batch_size: {low: 1, high: 50, log: true}
        inner_optimizer: [sgd, rmsprop, adam]
  - name: paper's text, frozen
    settings: {method: frozen}
  - name: authors' code
    settings:
      <<: &authors
        spline_degree: 3
        spline_knots: 10
        shift: 4
        hidden_layers: 1
        episode_length: 1000
        episodes: 100
        meta_optimizer: adam
        meta_lr: 0.1
      inner_optimizer: adam
      inner_lr: 0.001
      batch_size: 1000
      inner_epochs: 10
  - name: authors' code, frozen
    settings:
      <<: *authors
      method: frozen
