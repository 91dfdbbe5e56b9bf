# The paper's Appendix E as written, and with the remedies that it suggests.
name: appendix-e
replicates: 8
settings:
  task: graph
  scm: neural
  method: meta_transfer
  variables: 6
sweep:
  graph: [chain, collider]
arms:
  - name: Proposition 6
  - name: Proposition 7
    settings: {estimator: rao_blackwell}
  - name: with penalties
    settings: {sparsity: 0.1, acyclicity: 3}
  - name: with penalties and known targets
    settings: {sparsity: 0.1, acyclicity: 3, targets: known}
