# Colored MNIST, with each method's settings chosen honestly, and then on the test environment.
name: colored-mnist
replicates: 10
settings:
  task: invariance
  scm: colored_mnist           # add `digits: FOLDER` for the standard MNIST files
sweep:
  method: [erm, irm, mm_rex, v_rex]
search:
  trials: 24
  replicates: 2
  space:                       # ERM has the first alone
    weight_decay: {low: 0.0005, high: 0.01, log: true}
    penalty: {low: 1, high: 1000000, log: true}
    warmup_steps: {low: 20, high: 200, log: true}
arms:
  - name: honest
    search: {objective: validation_accuracy}
  - name: on the test
    search: {objective: test_accuracy, oracle: true}
  - name: grey digits
    settings: {method: oracle}
    search: {objective: validation_accuracy}
