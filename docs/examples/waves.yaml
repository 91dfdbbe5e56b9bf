replicates: 16
settings:
  scm: waves.py:Wave
  cpd: waves.py:Fourier
  method: sparse_shift
  episodes: 200
sweep:
  noise: [0.1, 0.3, 1, 3]
search:
  trials: 8
  replicates: 4
  space:
    inner_lr: {low: 0.001, high: 0.3, log: true}
