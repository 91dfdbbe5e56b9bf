# How many samples it takes to find the direction as N grows, with rate and T tuned for each N.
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
  replicates: 32               # tuning SCMs, for each of two independent searches
  objective: samples_to_converge
  space:
    inner_lr: {low: 0.01, high: 30, log: true}
    episode_length: {low: 2, high: 200, log: true}

arms:                          # each changes some of the above
  - name: meta-transfer        # the paper's belief, which is a score with no error rate
    controls: true             # also run the winners with no intervention, and on the effect
  - name: certified            # decides wrongly in at most 5% of runs
    controls: true
    settings: {method: certified, episodes: 10}
    search:
      trials: 32
      space:
        inner_lr: {low: 0.01, high: 3, log: true}
        episode_length: {low: 10, high: 3000, log: true}
