# NOTEARS on the linear SCMs that it was made for.
name: notears-weights
replicates: 20
settings:
  task: observational
  scm: linear
  method: notears
  graph: er2
  variables: 20
