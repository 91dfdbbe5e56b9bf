# Convergence against the number of variables, with rate and T tuned for each size. Half an hour.
name: graph-size
replicates: 16
settings:
  task: graph
  scm: neural
  graph: er1                   # one edge for each variable, on average, at every size
  samples_per_variable: 4000   # the budget grows with the graph
sweep:
  variables: [3, 5, 8, 13, 20, 32]
search:
  trials: 16
  replicates: 3
  space:
    inner_lr: {low: 0.001, high: 0.5, log: true}
    episode_length: {low: 10, high: 160, log: true}
