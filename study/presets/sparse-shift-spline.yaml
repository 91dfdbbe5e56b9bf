# The sparse-shift score on the spline SCM.
name: sparse-shift-spline
replicates: 20

settings:
  scm: spline
  method: sparse_shift
  episodes: 300
  episode_length: 400
  batch_size: 20

arms:
  - name: shifts up to 2
    settings: {shift: 2}
    sweep:
      intervention: [cause, effect, either, none]
  - name: shifts up to 1, T = 400
  - name: shifts up to 1, T = 2,000
    settings: {episode_length: 2000, batch_size: 50}
