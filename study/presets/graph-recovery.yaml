# Whether `oriented` recovers graphs with unknown targets, with every default.
name: graph-recovery
replicates: 5
settings:
  task: graph
  scm: neural
sweep:
  intervention_kind: [soft, hard]
arms:
  - name: 8 variables
    settings: {variables: 8}
    sweep:
      graph: [chain, bidiag, collider, tree, jungle]
  - name: networks
    settings: {scm: bif}
    sweep:
      network: [earthquake, cancer, asia, sachs, child, alarm]
  - name: 25 variables
    settings: {variables: 25}
    sweep:
      graph: [chain, bidiag, jungle, er2, collider, full]
