# The paper's Figure 4 with its authors' settings, for the first 400 of their 1,000 episodes.
name: encoder-authors
replicates: 20

settings:
  task: encoder
  decoder_angle: -0.7853981633974483
  episodes: 400
  refit_steps: 20
  refit_batch_size: 1000
  episode_length: 1000
  batch_size: 1000
  inner_epochs: 5
  encoder_lr: 0.01
  meta_lr: 0.001
