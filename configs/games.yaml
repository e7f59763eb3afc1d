# A starting point for self-play in a small PettingZoo game between rivals, such as tic-tac-toe. Set env.id.
steps: 300_000
env: {num_envs: 32}
network: {torso: mlp, hidden: [128, 128], normalize: true, dueling: true}
agent:
  name: double_dqn
  gamma: 0.95
  n_step: 1
  batch_size: 128
  learning_starts: 2_000
  train_every: 8
  target_sync_every: 1_000
  loss: mse  # a clipped error would learn the median return, which ignores rare and large rewards
  reward_scale: auto
optimizer: {name: adam, lr: 1e-3, lr_end: 2e-5, max_grad_norm: 10}
exploration: {start: 1.0, end: 0.25, decay_steps: 100_000}  # to the end, so that it meets every way to play
replay: {capacity: 200_000}
eval: {every: 50_000, episodes: 100}
log: {every: 10_000}
