name: renamed
replicates: 2
arms:
  - name: mine
    settings: {task: classes.py:Greedy}
  - name: test
    controls: true
    settings: {method: certified, builtin_assume: cause, categories: 3, episodes: 10}
    search:
      trials: 2
      replicates: 2
      constraints: {guaranteed: {min: 0.5}}
      space: {inner_lr: [0.1, 1]}
