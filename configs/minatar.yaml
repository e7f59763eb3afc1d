# Double DQN on MinAtar, which needs the minatar extra. Breakout unless you set env.id.
steps: 1_000_000
env: {id: MinAtar/Breakout-v0, num_envs: 8}
network: {torso: minatar, hidden: [128], dueling: true, layer_norm: true}
agent:
  name: double_dqn
  gamma: 0.99
  n_step: 3
  batch_size: 32
  learning_starts: 5_000
  train_every: 4
  target_sync_every: 1_000
optimizer: {name: adam, lr: 5e-4, lr_end: 2e-5, eps: 1.5e-4}
exploration: {start: 1.0, end: 0.01, decay_steps: 100_000}
replay: {capacity: 100_000}
eval: {every: 100_000, episodes: 32, num_envs: 32}
checkpoint: {every: 100_000}
log: {every: 10_000}
