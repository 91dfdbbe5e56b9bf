# How fast belief in the true direction converges as N grows, with rate and T tuned for each N.
name: quickstart
seed: 0
replicates: 64                 # fresh SCMs on which each cell's best settings are reported

settings:                      # the same in every cell
  task: direction
  scm: categorical
  episodes: 1000               # the budget of a run

sweep:                         # crossed into cells
  categories: [5, 10, 20, 50, 100]

search:                        # tuned in each cell, on SCMs that are never reported
  trials: 64
  replicates: 32               # tuning SCMs
  repeats: 1                   # independent searches, which share out the fresh SCMs
  objective: samples_to_converge
  space:
    inner_lr: {low: 0.01, high: 30, log: true}
    episode_length: {low: 2, high: 200, log: true}
