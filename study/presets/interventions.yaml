# What interventions buy: learners with and without them, on the same graphs as those grow.
name: interventions
replicates: 8
settings:
  graph: er2
sweep:
  variables: [6, 12, 24]
arms:
  - {name: oriented, settings: {task: graph, scm: neural, trace_every: 10}}
  - {name: GraN-DAG, settings: {task: observational, method: gran_dag}}
  - {name: CAM, settings: {task: observational, method: cam}}
  - {name: NOTEARS, settings: {task: observational, method: notears, sparsity: 0.01}}
  - {name: empty, settings: {task: observational, method: empty}}
