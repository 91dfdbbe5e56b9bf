# `oriented` on random graphs of 100 variables, with unknown targets.
name: graph-recovery-100
replicates: 3
settings:
  task: graph
  scm: neural
  graph: er2
  variables: 100
  pretrain_samples: 100000
sweep:
  intervention_kind: [soft, hard]
