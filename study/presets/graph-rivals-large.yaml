# SDI on the Alarm network, where `oriented` makes a mistake. One run takes it many minutes.
name: graph-rivals-large
replicates: 1
settings:
  task: graph
  scm: bif
  network: alarm
  method: sdi
  fit_steps: 1000
