# A starting point for self-play in a PettingZoo game on a board, such as Connect Four. Set env.id.
steps: 2_500_000
env: {num_envs: 64}
network: {torso: board, width: 2, dueling: true}
agent:
  name: double_dqn
  gamma: 0.95
  n_step: 2
  batch_size: 128
  learning_starts: 10_000
  train_every: 32
  target_sync_every: 2_000
  loss: mse  # a clipped error would learn the median return
  reward_scale: auto
optimizer: {name: adam, lr: 3e-3, lr_end: 2e-5, max_grad_norm: 10}
exploration: {start: 1.0, end: 0.1, decay_steps: 100_000}
replay: {capacity: 300_000}
self_play: {every: 50_000}
eval: {every: 250_000, episodes: 200}
checkpoint: {every: 250_000}
log: {every: 25_000}
