# How the samples to find causes grow with N, and with the size of the graph. Each size is tuned.
name: quickstart
seed: 0
replicates: 48                 # fresh SCMs on which each cell's best settings are reported
controls: true                 # also run the winners where a method may be fooled

settings:                      # the same in every cell
  task: direction
  scm: categorical
  episodes: 500                # the budget of a run

sweep:                         # crossed into cells
  categories: [10, 20, 40, 80, 160]

search:                        # tuned in each cell, on SCMs that are never reported
  trials: 12
  space:
    inner_lr: {low: 0.1, high: 50, log: true}
    episode_length: {low: 2, high: 30, log: true}

arms:                          # each changes some of the above
  - name: meta-transfer        # the paper's belief, which is a score with no error rate
  - name: certified            # if one variable causes the other, wrong in at most 5% of runs
    settings: {method: certified, episodes: 6}
    search:
      space:
        inner_lr: {low: 0.05, high: 2, log: true}
        episode_length: {low: 100, high: 3000, log: true}
  - name: graphs               # says that "i affects j", ever falsely in at most 5% of runs
    settings:
      task: graph
      method: certified
      scm: neural
      graph: er1               # one edge for each variable, on average
      categories: 10
      intervention_kind: hard
      pretrain_samples: 1000
      episodes: 120
      run_until: certified
    sweep:
      variables: [3, 5, 9, 16, 28]
    search:
      trials: 3
      space:
        inner_lr: {low: 0.01, high: 1, log: true}
        episode_length: {low: 16, high: 48, log: true}
