# Double DQN on CartPole, with a dueling head, 20-step returns and priorities: a first run, of well under a minute.
steps: 50_000
env: {id: CartPole-v1, num_envs: 4}
network: {hidden: [128, 128], dueling: true}
agent:
  name: double_dqn
  gamma: 0.995
  n_step: 20
  batch_size: 64
  learning_starts: 1_000
  train_every: 4
  target_sync_every: 100
  # Falls are rare and cost up to 200. Clipped errors all but ignore them, and the values then grow without bound.
  loss: mse
optimizer: {name: adam, lr: 3e-3, lr_end: 5e-5}
exploration: {start: 1.0, end: 0.1, decay_steps: 8_000}
replay: {capacity: 50_000, prioritized: true}
eval: {every: 5_000, episodes: 50, num_envs: 50}
