# The paper's Figure 1: the causal and the anti-causal model adapting to one intervention.
name: adaptation-curves
replicates: 1000

settings:
  task: adaptation
  categories: 10
  episodes: 1                    # one intervention on each SCM, so the bands are over single runs
  episode_length: 400

sweep:
  inner_lr: [0.1, 0.3, 1]
  method: [causal, anticausal]
