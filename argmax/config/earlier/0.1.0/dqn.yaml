# Plain DQN on CartPole. The other agents' examples extend this.
steps: 50_000
env: {id: CartPole-v1, num_envs: 4}
network: {hidden: [128, 128], dueling: false}
agent:
  name: dqn
  gamma: 0.99
  n_step: 20
  batch_size: 64
  learning_starts: 1_000
  train_every: 4
  target_sync_every: 100
  loss: mse  # cartpole.yaml says why
optimizer: {name: adam, lr: 3e-3, lr_end: 5e-5}
exploration: {start: 1.0, end: 0.1, decay_steps: 8_000}
replay: {capacity: 50_000}
eval: {every: 5_000, episodes: 20, num_envs: 20}
