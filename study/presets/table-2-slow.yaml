# The slow observational learners on 50 nodes, on a few graphs.
name: table-2-slow
replicates: 3
settings:
  task: observational
  scm: gp
  variables: 50
sweep:
  graph: [er1, er4, sf1, sf4]
arms:
  - {name: GraN-DAG, settings: {method: gran_dag}}
  - {name: DAG-GNN, settings: {method: dag_gnn}}
  - {name: GSF, settings: {method: gsf}}
