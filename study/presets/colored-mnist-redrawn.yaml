# Colored MNIST with six rows from each digit, and settings chosen on the test environment.
name: colored-mnist-redrawn
replicates: 10
settings:
  task: invariance
  scm: colored_mnist
  draws: 6
sweep:
  method: [irm, v_rex]
search:
  trials: 12
  replicates: 2
  objective: test_accuracy
  oracle: true
  space:
    weight_decay: {low: 0.0003, high: 0.003, log: true}
    penalty: {low: 10000, high: 1000000, log: true}
    warmup_steps: {low: 30, high: 150, log: true}
