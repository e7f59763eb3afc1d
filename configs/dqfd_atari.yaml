# DQfD on Atari, from the demonstrations in demos.npz. Pong unless you set env.id.
# The preset gives the 10-step returns, the priorities and ε.
steps: 50_000
env:
  id: ALE/Pong-v5
  num_envs: 16
  atari: {protocol: nature}
network: {torso: nature, hidden: [512], dueling: true, layer_norm: true}
agent:
  name: dqfd
  gamma: 0.99
  batch_size: 32
  train_every: 4
  target_sync_every: 1_000
  reward_clip: sign
optimizer: {name: adam, lr: 2.5e-4, lr_end: 5e-5, eps: 1.5e-4, max_grad_norm: 10}
replay: {capacity: 100_000}
demos: {path: demos.npz, pretrain_updates: 10_000, target_sync_updates: 250}
eval: {every: 10_000, episodes: 8, epsilon: 0.001}
checkpoint: {every: 50_000}
log: {every: 2_000}
