# The paper's Figure 4 with its authors' settings, on 250 samples a step instead of their 1,000.
name: encoder-authors
replicates: 20

settings:
  task: encoder
  decoder_angle: -0.7853981633974483
  episodes: 1000
  refit_steps: 20
  refit_batch_size: 250
  episode_length: 250
  batch_size: 250
  inner_epochs: 5
  evidence_scale: 0.0008         # the mean over the steps and samples, not the sum
  encoder_lr: 0.01
  meta_lr: 0.001
