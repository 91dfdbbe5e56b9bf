# The slides' Figure 4: SDI and `oriented` on the Asia network.
name: slides-4
replicates: 3
settings:
  task: graph
  scm: bif
  network: asia
arms:
  - name: sdi
    settings: {method: sdi, fit_steps: 1000}
  - name: sdi with a stronger penalty
    settings: {method: sdi, fit_steps: 1000, acyclicity: 8}
  - name: oriented
