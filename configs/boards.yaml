# A starting point for self-play in a PettingZoo game on a board, such as Connect Four. Set env.id.
steps: 600_000
env: {num_envs: 64}
network: {torso: board, dueling: true}
agent:
  name: double_dqn
  gamma: 0.95
  n_step: 2
  batch_size: 128
  learning_starts: 4_000
  train_every: 32
  target_sync_every: 1_000
  loss: mse  # a clipped error would learn the median return
  reward_scale: auto
optimizer: {name: adam, lr: 4e-3, lr_end: 2e-5, max_grad_norm: 10}
exploration: {start: 1.0, end: 0.1, decay_steps: 20_000}
replay: {capacity: 300_000}
self_play: {every: 50_000}
eval: {every: 100_000, episodes: 200}
checkpoint: {every: 100_000}
log: {every: 10_000}
