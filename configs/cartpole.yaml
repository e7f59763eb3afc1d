# Double DQN on CartPole: a first run, of well under a minute.
steps: 50_000
env: {id: CartPole-v1, num_envs: 4}
network: {hidden: [128, 128], dueling: true}
agent:
  name: double_dqn
  gamma: 0.99
  n_step: 5
  batch_size: 64
  learning_starts: 1_000
  train_every: 4
  target_sync_every: 200
  loss: huber
optimizer: {name: adam, lr: 1e-3, lr_end: 5e-5}
exploration: {start: 1.0, end: 0.02, decay_steps: 8_000}
replay: {capacity: 50_000}
eval: {every: 5_000, episodes: 20, num_envs: 20}
