# A short tuned study that takes the Triton kernels and CUDA graphs.
name: gpu-check
replicates: 64
settings: {trace_every: 0}
arms:
  - name: tables
    settings: {categories: 100, episodes: 200000}
  - name: certified
    settings: {categories: 100, method: certified, episodes: 50, episode_length: 200}
  - name: networks
    settings: {scm: neural, episodes: 1000}
search:
  trials: 8
  replicates: 8
  space:
    inner_lr: {low: 0.03, high: 3, log: true}
