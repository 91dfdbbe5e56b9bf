# Convergence against N, from 5 to 1000: fixed and tuned, under both priors, with two controls.
name: scaling-categories
replicates: 96

settings:
  task: direction
  episodes: 1000

sweep:
  categories: [5, 10, 20, 50, 100, 300, 1000]
  prior: [dense, sparse]

arms:
  - name: rate 0.1               # the defaults, with T = 20
  - name: rate 1
    settings: {inner_lr: 1}
  - name: tuned
    search:
      trials: 40
      replicates: 12
      repeats: 3                 # so that the intervals include the search's own noise
      space:
        inner_lr: {low: 0.03, high: 100, log: true}
        episode_length: {low: 2, high: 100, log: true}
  - name: no intervention
    settings: {inner_lr: 1, intervention: none, prior: dense}
  - name: effect intervened on
    settings: {inner_lr: 1, intervention: effect, prior: dense}
