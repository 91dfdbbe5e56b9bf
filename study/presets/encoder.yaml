# The paper's Figure 4: learning a rotation and the direction together.
name: encoder
replicates: 30

settings:
  task: encoder

arms:
  - name: refitted, decoder at −π/4
    settings: {decoder_angle: -0.7853981633974483}
  - name: refitted, any decoder
  - name: refitted, no adaptation
    settings: {inner_lr: 0}
  - name: adapted, all tuned     # the whole regret, as the paper's text has it
    settings: {marginals: adapted}
    search:
      trials: 16
      replicates: 4
      objective: angle_error
      space:
        inner_lr: {low: 0.0003, high: 0.1, log: true}
        episode_length: {low: 40, high: 200, log: true}
        batch_size: {low: 20, high: 100, log: true}
        inner_optimizer: [sgd, rmsprop, adam]
