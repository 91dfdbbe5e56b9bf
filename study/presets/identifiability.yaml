# The paper's Figure B.1: on observational data alone, both models end up fitting alike.
name: identifiability
replicates: 20

settings:
  task: identifiability
  inner_lr: 2
  steps: 20000

sweep:
  categories: [10, 20, 50]
