# Test risk against the number of environments, and of samples in each.
name: invariance-scaling
replicates: 16
settings:
  task: invariance
  scm: linear
  noise: homoskedastic
  fit_steps: 20000
sweep:
  method: [irm, erm, oracle]
arms:
  - name: environments
    sweep: {environments: [2, 4, 8, 16, 32]}
    settings: {samples: 200}
  - name: samples
    sweep: {samples: [50, 150, 500, 1500, 5000]}
