name: removed
replicates: 2
settings: {task: graph, variables: 3, categories: 3, episodes: 4, hold: 1, pretrain_samples: 200, targets: known}
arms:
  - name: shift
    settings: {method: mechanism_shift, resamples: 10, refits_per_doubling: 0}
  - name: sum
    settings: {method: enco, node_losses: sum, fit_steps: 5, graph_steps: 1}
  - name: mean
    settings: {method: enco, fit_steps: 5, graph_steps: 2}
  - name: classic
    settings: {method: oriented, pretrain_steps: 5}
    search:
      sampler: classic
      race: false
      trials: 3
      replicates: 1
      space: {inner_lr: [0, 0.1]}
