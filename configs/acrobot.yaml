# Double DQN on Acrobot.
steps: 100_000
env: {id: Acrobot-v1, num_envs: 4}
network: {hidden: [256, 256], dueling: true}
agent:
  name: double_dqn
  gamma: 0.99
  n_step: 1
  batch_size: 128
  learning_starts: 1_000
  train_every: 2
  target_sync_every: 100
  loss: mse
optimizer: {name: adam, lr: 2e-3, lr_end: 5e-5}
exploration: {start: 1.0, end: 0.3, decay_steps: 12_000}
replay: {capacity: 100_000}
eval: {every: 10_000, episodes: 50, num_envs: 50}
