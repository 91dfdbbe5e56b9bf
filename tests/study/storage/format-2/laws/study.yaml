name: laws
replicates: 12
settings: {episodes: 400, trace_every: 0}
sweep:
  categories: [40, 80, 160, 320]
