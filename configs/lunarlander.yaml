# Double DQN on LunarLander, which needs the box2d extra.
steps: 200_000
env: {id: LunarLander-v3, num_envs: 4}
network: {hidden: [128, 128], dueling: true, layer_norm: true}
agent:
  name: double_dqn
  gamma: 0.99
  n_step: 3
  batch_size: 128
  learning_starts: 1_000
  train_every: 1
  target_sync_every: 250
  loss: mse
optimizer: {name: adam, lr: 1e-3, lr_end: 5e-5}
exploration: {start: 1.0, end: 0.05, decay_steps: 20_000}
replay: {capacity: 100_000}
eval: {every: 20_000, episodes: 20, num_envs: 20}
