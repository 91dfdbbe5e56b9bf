# The quick observational learners on 50 nodes, as in Table 2 of the slides.
name: table-2
replicates: 10
settings:
  task: observational
  scm: gp
  variables: 50
sweep:
  graph: [er1, er4, sf1, sf4]
arms:
  - {name: NOTEARS, settings: {method: notears, sparsity: 0.01}}
  - {name: CAM, settings: {method: cam}}
  - {name: random, settings: {method: random}}
  - {name: empty, settings: {method: empty}}
