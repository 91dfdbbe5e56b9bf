# The slides' Figure 2: SDI and `oriented` on chain and full graphs of 4 variables.
name: slides-2
replicates: 3
settings:
  task: graph
  scm: neural
  variables: 4
sweep:
  graph: [chain, full]
arms:
  - name: sdi
    settings: {method: sdi, fit_steps: 1000}
  - name: sdi with a stronger penalty
    settings: {method: sdi, fit_steps: 1000, acyclicity: 8}
  - name: oriented
