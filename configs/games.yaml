# A starting point for self-play in a small PettingZoo game between rivals, such as tic-tac-toe. Set env.id.
steps: 800_000
env: {num_envs: 32}
network: {torso: mlp, hidden: [128, 128], normalize: true, dueling: true}
agent:
  name: double_dqn
  gamma: 0.95
  n_step: 1
  batch_size: 128
  learning_starts: 2_000
  train_every: 16
  target_sync_every: 1_000
  loss: mse  # a clipped error would learn the median return, which ignores rare and large rewards
  reward_scale: auto
optimizer: {name: adam, lr: 2e-3, lr_end: 2e-5, max_grad_norm: 10}
exploration: {start: 1.0, end: 0.1, decay_steps: 100_000}
self_play: {opening_moves: 5}  # so that it meets every way to play, and can still play on well from there
replay: {capacity: 200_000}
eval: {every: 100_000, episodes: 100}
log: {every: 10_000}
