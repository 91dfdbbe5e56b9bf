# A score that is right whichever variable is intervened on, with its defaults, on tables.
name: sparse-shift
replicates: 100

settings:
  method: sparse_shift
  episodes: 300

sweep:
  prior: [dense, sparse]
  intervention: [cause, effect, either, none]

arms:                            # T is 10 N, and at least 100
  - name: N = 5
    settings: {categories: 5, episode_length: 100}
  - name: N = 10
    settings: {categories: 10, episode_length: 100}
  - name: N = 30
    settings: {categories: 30, episode_length: 300}
  - name: N = 100
    settings: {categories: 100, episode_length: 1000}
