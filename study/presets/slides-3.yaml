# The slides' Figure 3: SDI and `oriented` on the Earthquake network.
name: slides-3
replicates: 3
settings:
  task: graph
  scm: bif
  network: earthquake
arms:
  - name: sdi
    settings: {method: sdi, fit_steps: 1000}
  - name: sdi with a stronger penalty
    settings: {method: sdi, fit_steps: 1000, acyclicity: 8}
  - name: oriented
