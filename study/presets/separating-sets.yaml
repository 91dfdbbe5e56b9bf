# Separating sets against plain feature selection, as the contexts' effects grow.
name: separating-sets
replicates: 2000
settings:
  task: invariance
  scm: context
sweep:
  shift: [0.1, 0.3, 1, 3, 10]
  method: [separating_set, feature_selection]
