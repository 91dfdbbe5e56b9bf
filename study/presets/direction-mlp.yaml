# The paper's Figure 2, right: MLP CPDs on an MLP ground truth.
name: direction-mlp
replicates: 20

settings:
  scm: neural
  episodes: 500

sweep:
  categories: [10, 100]

search: {repeats: 1}             # the figure has a panel for each N, and no law

arms:
  - name: paper's text           # SGD at 0.1 on one sample at a time, T = 20
  - name: authors' code          # their run_mlp.py, whose loss is a mean over the two modules
    settings: &authors
      scm: leaky_neural
      episodes: 1000
      episode_length: 10
      inner_lr: 0.005
      meta_optimizer: adam
      meta_lr: 0.1
  - name: authors' code, frozen
    settings: {<<: *authors, inner_lr: 0}
  - name: all tuned
    search:
      trials: 40
      replicates: 8
      space:
        inner_lr: {low: 0.001, high: 3, log: true}
        episode_length: {low: 10, high: 200, log: true}
        batch_size: {low: 1, high: 20, log: true}
        inner_optimizer: [sgd, rmsprop, adam]
