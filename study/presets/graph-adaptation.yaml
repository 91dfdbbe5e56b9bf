# Whether adapting within an episode helps `oriented`. Every rate meets the same SCMs.
name: graph-adaptation
replicates: 32
settings:
  task: graph
  scm: neural
  graph: er1
  variables: 8
  samples_per_variable: 2000
sweep:
  inner_lr: [0, 0.02, 0.1, 0.5]
