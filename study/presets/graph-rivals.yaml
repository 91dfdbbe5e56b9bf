# ENCO, which is told the targets, and SDI, on the SCMs and budgets of graph-recovery.
name: graph-rivals
replicates: 3
settings:
  task: graph
  scm: neural
arms:
  - name: enco, 8 variables
    settings: {method: enco, variables: 8}
    sweep:
      graph: [chain, bidiag, collider, tree, jungle]
  - name: enco, networks
    settings: {method: enco, scm: bif, sparsity: 0.002}   # its authors' value for these
    sweep:
      network: [earthquake, cancer, asia, sachs, child, alarm]
  - name: enco, 25 variables
    settings: {method: enco, variables: 25}
    sweep:
      graph: [chain, er2, collider, full]
  - name: sdi, 8 variables
    settings: {method: sdi, fit_steps: 1000, variables: 8}
    sweep:
      graph: [chain, collider, jungle]
  - name: sdi, networks
    settings: {method: sdi, fit_steps: 1000, scm: bif}
    sweep:
      network: [earthquake, cancer, asia]
