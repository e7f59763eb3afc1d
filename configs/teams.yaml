# A starting point for a PettingZoo game whose players are a team. Set env.id. A step is one player's move.
steps: 6_000_000  # teammates are noise to each other, which takes many steps to average out
env: {num_envs: 16}
network: {hidden: [128, 128, 128], normalize: true, layer_norm: true, dueling: true}
agent:
  name: double_dqn
  gamma: 0.9  # raise it if rewards come more than about 20 joint steps after the moves that earn them
  n_step: 1  # a longer return would take in the teammates' random moves
  batch_size: 128
  learning_starts: 5_000
  train_every: 64
  target_sync_every: 6_400
  loss: mse  # a clipped error would learn the median return, which ignores rare and large rewards
  reward_scale: auto
optimizer: {name: adam, lr: 1.5e-3, lr_end: 2e-5, max_grad_norm: 10}
exploration: {start: 1.0, end: 0.1, decay_steps: 1_000_000}
replay: {capacity: 600_000}
eval: {every: 200_000, episodes: 32}
log: {every: 20_000}
