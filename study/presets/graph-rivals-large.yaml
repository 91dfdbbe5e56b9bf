# SDI on one SCM each of two larger graphs, on which a run takes it many minutes.
name: graph-rivals-large
replicates: 1
settings:
  task: graph
  method: sdi
  fit_steps: 1000
arms:
  - name: network
    settings: {scm: bif, network: alarm}
  - name: 25 variables
    settings: {scm: neural, graph: er2, variables: 25}
