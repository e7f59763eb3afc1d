# Plain DQN on CartPole, with 1-step targets. Most of the other agents' examples extend this.
steps: 50_000
env: {id: CartPole-v1, num_envs: 4}
network: {hidden: [128, 128], dueling: false}
agent:
  name: dqn
  gamma: 0.99
  batch_size: 64
  learning_starts: 1_000
  # In bursts, each against one target. With 1-step targets, that keeps the pole up more steadily.
  train_every: 128
  updates_per_train: 64
  target_sync_every: 128
  loss: mse  # cartpole.yaml says why
optimizer: {name: adam, lr: 2e-3, lr_end: 5e-5}
exploration: {start: 1.0, end: 0.1, decay_steps: 8_000}
replay: {capacity: 50_000}
eval: {every: 5_000, episodes: 20, num_envs: 20}
