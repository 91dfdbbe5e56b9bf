# The paper's Figure 2, left: tabular CPDs, as its text and its authors' code set them, and tuned.
name: direction-tabular
replicates: 100

sweep:
  categories: [10, 100]

search: {repeats: 1}             # the figure has a panel for each N, and no law

arms:
  - name: paper's text           # SGD at 0.1 on one sample at a time, T = 20
  - name: authors' code
    settings: {batch_size: 10, meta_optimizer: rmsprop, meta_lr: 0.01}
  - name: rate 3                 # too high for N = 10
    settings: {inner_lr: 3}
  - name: rate tuned
    search:
      trials: 32
      space:
        inner_lr: {low: 0.01, high: 30, log: true}
  - name: rate and T tuned
    search:
      trials: 96
      space:
        inner_lr: {low: 0.01, high: 30, log: true}
        episode_length: {low: 2, high: 100, log: true}
  - name: all tuned
    search:
      trials: 256
      space:
        inner_lr: {low: 0.01, high: 30, log: true}
        episode_length: {low: 2, high: 100, log: true}
        batch_size: {low: 1, high: 20, log: true}
        inner_optimizer: [sgd, rmsprop, adam]
