# ERM, ICP and IRM on the linear model of the IRM paper.
name: irm-linear
replicates: 20
settings:
  task: invariance
  scm: linear
sweep:
  confounded: [false, true]
  noise: [homoskedastic, heteroskedastic]
arms:
  - {name: ERM, settings: {method: erm}}
  - {name: ICP, settings: {method: icp}}
  - name: IRM
    settings: {method: irm, held_out: true}   # the third environment chooses the penalty
    search:
      trials: 12
      replicates: 4
      space:
        penalty: {low: 9, high: 1000000, log: true}
  - {name: "IRM, penalty 100,000", settings: {method: irm, held_out: true, penalty: 100000}}
  - {name: causal features, settings: {method: oracle}}
