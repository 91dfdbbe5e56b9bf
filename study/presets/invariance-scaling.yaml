# Test risk against the number of environments, and of samples in each.
name: invariance-scaling
replicates: 96  # IRM's risk has a long tail
settings:
  task: invariance
  scm: linear
  noise: homoskedastic
  fit_steps: 20000
sweep:
  method: [irm, erm, oracle]
arms:
  - name: environments
    sweep: {environments: [3, 6, 12, 24, 48]}  # from 3 on, their scales have the same range
    settings: {samples: 200}
  - name: samples
    sweep: {samples: [50, 150, 500, 1500, 5000]}
