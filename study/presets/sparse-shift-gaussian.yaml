# The sparse-shift score on the linear Gaussian SCM.
name: sparse-shift-gaussian
replicates: 20

settings:
  scm: gaussian
  method: sparse_shift
  episode_length: 100

sweep:
  intervention: [cause, effect, either, none]

arms:
  - name: d = 10
    settings: {dimensions: 10, batch_size: 10, episodes: 300}
  - name: d = 100
    settings: {dimensions: 100, batch_size: 25, episodes: 100}
