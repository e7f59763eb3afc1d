# Double DQN on MountainCar, with no reward shaping.
steps: 120_000
env:
  id: MountainCar-v0
  num_envs: 4
  # The speed is within ±0.07, too small for a new network to notice.
  wrappers: [{name: RescaleObservation, kwargs: {min_obs: -3, max_obs: 3}}]
network: {hidden: [128, 128], dueling: true, layer_norm: true}
agent:
  name: double_dqn
  gamma: 0.99
  n_step: 5
  batch_size: 64
  learning_starts: 1_000
  # In bursts, so that one policy holds for most of an episode. Reaching the flag takes a long, steady swing.
  train_every: 500
  updates_per_train: 125
  target_sync_every: 500
  loss: mse
optimizer: {name: adam, lr: 3e-3, lr_end: 5e-5}
exploration: {start: 1.0, end: 0.01, decay_steps: 2_000}
replay: {capacity: 30_000}
eval: {every: 10_000, episodes: 50, num_envs: 50}
