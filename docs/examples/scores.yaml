replicates: 8
measures:
  - scores.py:brier
  - scores.py:explained: higher
settings:
  task: observational
  scm: linear
  method: notears
  variables: 5
search:
  objective: brier
  trials: 6
  replicates: 4
  space:
    edge_threshold: {low: 0.01, high: 1, log: true}
