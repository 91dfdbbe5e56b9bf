# Convergence against the number of variables, up to 100, in three families. For a cluster.
name: graph-size-large
replicates: 96
settings:
  task: graph
  scm: neural
  samples_per_variable: 8000
  candidates: 16               # one learner at every size
  trace_every: 10
sweep:
  variables: [5, 8, 13, 20, 32, 56, 100]
  graph: [chain, er2, sf1]
search:
  trials: 32
  replicates: 8
  repeats: 4                   # so that the intervals include the search's own noise
  space:
    inner_lr: {low: 0.001, high: 0.5, log: true}
    episode_length: {low: 10, high: 160, log: true}
