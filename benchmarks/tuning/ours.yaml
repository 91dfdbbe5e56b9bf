settings: {task: ours.py:Network}
search:
  early_stop: true
  space:
    lr: {low: 1e-4, high: 1, log: true}
    batch: {low: 16, high: 256, log: true}
    decay: {low: 1e-4, high: 1, log: true}
