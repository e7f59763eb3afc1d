# DQN with the settings of Mnih et al. (2015): 200 million frames, and 7.3 GB of replay.
steps: 50_000_000
env:
  id: ALE/Pong-v5
  num_envs: 1
  atari: {protocol: nature}
network:
  torso: nature
  hidden: [512]
  init: uniform
agent:
  name: dqn
  gamma: 0.99
  batch_size: 32
  learning_starts: 50_000
  train_every: 4
  target_sync_every: 10_000
  loss: huber
  reward_clip: clip
# The paper sums the loss over the batch and uses 0.01. Argmax averages, so eps is 0.01 / 32², as in DQN Zoo.
optimizer: {name: rmsprop_graves, lr: 2.5e-4, smoothing: 0.95, eps: 9.765625e-6, max_grad_norm: null}
exploration: {start: 1.0, end: 0.1, decay_steps: 1_000_000}
replay: {capacity: 1_000_000}
eval: {every: 250_000, episodes: 30, epsilon: 0.05, num_envs: 8}
checkpoint: {every: 250_000}
log: {every: 10_000}
