# The paper's Figure 4: learning a rotation and the direction together.
name: encoder
replicates: 24

settings:
  task: encoder

arms:
  - name: decoder at −π/4
    settings: {decoder_angle: -0.7853981633974483}
  - name: any decoder
  - name: any decoder, no adaptation
    settings: {inner_lr: 0}
  - name: any decoder, all tuned
    sweep:
      marginals: [refitted, adapted]   # as in the authors' code, and as in the paper's text
    search:
      trials: 16
      replicates: 6
      objective: angle_error
      space:
        inner_lr: {low: 0.0003, high: 0.1, log: true}
        episode_length: {low: 50, high: 250, log: true}
        batch_size: {low: 40, high: 250, log: true}
        inner_optimizer: [sgd, rmsprop, adam]
