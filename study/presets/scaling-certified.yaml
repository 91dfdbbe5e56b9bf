# Samples to a certified direction against N, from 5 to 1000, for each prior and target.
name: scaling-certified
replicates: 96

settings:
  task: direction
  method: certified
  episodes: 5                    # the test may decide within an episode, so a few long ones do

sweep:
  categories: [5, 10, 20, 40, 100, 300, 1000]

search:
  trials: 32
  replicates: 8
  repeats: 3                     # so that the intervals include the search's own noise
  space:
    inner_lr: {low: 0.002, high: 5, log: true}
    episode_length: {low: 10, high: 3000, log: true}

arms:
  - name: dense                  # the paper's prior, which needs longer episodes
    settings: {prior: dense}
    sweep:
      intervention: [cause, effect, either]
    search:
      space:
        episode_length: {low: 20, high: 100000, log: true}
  - name: sparse
    settings: {prior: sparse}
    sweep:
      intervention: [cause, effect, either]
  - name: cause assumed
    settings: {assume: cause}
    sweep:
      prior: [dense, sparse]
  - name: yardstick
    settings: {method: bayes_optimal, episodes: 200}
    sweep:
      prior: [dense, sparse]
      intervention: [cause, effect, either]
    search:
      trials: 16
      repeats: 1
      replicates: 24
      space:
        episode_length: {low: 1, high: 500, log: true}
