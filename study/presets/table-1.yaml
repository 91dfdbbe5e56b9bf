# The observational learners on 10 nodes, as in Table 1 of the slides.
name: table-1
replicates: 10
settings:
  task: observational
  scm: gp
sweep:
  graph: [er1, er4, sf1, sf4]
arms:
  - {name: GraN-DAG, settings: {method: gran_dag}}
  - {name: DAG-GNN, settings: {method: dag_gnn}}
  - {name: NOTEARS, settings: {method: notears, sparsity: 0.01}}
  - {name: CAM, settings: {method: cam}}
  - {name: GSF, settings: {method: gsf}}
  - {name: sort and regress, settings: {method: sort_regress}}
  - {name: random, settings: {method: random}}
  - {name: empty, settings: {method: empty}}
