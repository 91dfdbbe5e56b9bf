# The paper's score beside three that take no gradient step, under both priors and both targets.
name: baselines
replicates: 100

settings:
  categories: 10
  episodes: 300

sweep:
  method: [meta_transfer, counts, frozen, entropy]
  prior: [dense, sparse]
  intervention: [cause, effect]
