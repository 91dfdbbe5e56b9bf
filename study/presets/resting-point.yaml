# The paper's Proposition 3: where the belief ends under a decreasing meta rate.
name: resting-point
replicates: 40

settings:
  episodes: 50000
  meta_lr: 2
  meta_lr_decay: 0.6             # the rates' sum diverges, and their squares' sum does not
  trace_every: 50

arms:
  - name: N = 10, rate 0.1, T = 20
  - name: N = 10, rate 1, T = 20
    settings: {inner_lr: 1}
  - name: N = 5, rate 1, T = 5
    settings: {categories: 5, inner_lr: 1, episode_length: 5}
  - name: N = 5, rate 3, T = 100
    settings: {categories: 5, inner_lr: 3, episode_length: 100}
