# The paper's section 2.2: samples to adapt against N, each model at its own best rate.
name: adaptation-scaling
replicates: 20

settings:
  task: adaptation
  episodes: 8                    # interventions on each SCM

sweep:
  categories: [5, 10, 20, 40, 80]

search:
  trials: 24
  replicates: 4
  space:
    inner_lr: {low: 0.05, high: 5, log: true}

arms:
  - name: causal
    settings: {method: causal, episode_length: 400}
  - name: anti-causal
    settings: {method: anticausal, episode_length: 12000}
