# DQfD (Hester et al., 2018), from the demonstrations in demos.npz. The paper's own were played by a person.
# The preset gives the paper's 10-step returns, margin, L2 weight, priorities and ε.
# The first weights and the optimizer are our choice: those of prioritized Double DQN, with the dueling agent's clipping.
# Departures: the gradient that enters the convolutions is not scaled by 1/√2.
steps: 50_000_000
env:
  id: ALE/Pong-v5
  num_envs: 1
  atari: {protocol: nature}
network: {torso: nature, hidden: [512], dueling: true, separate_streams: true, init: uniform}
agent:
  name: dqfd
  gamma: 0.99
  batch_size: 32
  train_every: 4
  target_sync_every: 10_000
  reward_clip: log
optimizer: {name: rmsprop_graves, lr: 6.25e-5, smoothing: 0.95, eps: 6.103515625e-7, max_grad_norm: 10}
replay: {capacity: 1_000_000}
demos: {path: demos.npz, pretrain_updates: 750_000, target_sync_updates: 10_000, bonus: 1.0}
eval: {every: 250_000, episodes: 30, epsilon: 0.001, num_envs: 8}
checkpoint: {every: 250_000}
log: {every: 10_000}
