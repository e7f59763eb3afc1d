# A starting point for a PettingZoo game whose players are a team. Set env.id. A step is one player's move.
steps: 600_000
env: {num_envs: 16}
network: {normalize: true, layer_norm: true, dueling: true}
agent:
  name: double_dqn
  gamma: 0.95
  n_step: 1
  batch_size: 128
  learning_starts: 3_000
  train_every: 16
  target_sync_every: 2_000
  loss: mse  # a clipped error would learn the median return, which ignores rare and large rewards
  reward_scale: auto
optimizer: {name: adam, lr: 1e-3, lr_end: 2e-5, max_grad_norm: 10}
exploration: {start: 1.0, end: 0.05, decay_steps: 100_000}
replay: {capacity: 200_000}
eval: {every: 50_000, episodes: 32}
log: {every: 10_000}
