name: enco
replicates: 2
settings: {task: graph, method: enco, variables: 3, categories: 3, episodes: 4, hold: 1, pretrain_samples: 200, fit_steps: 5, graph_steps: 1}
