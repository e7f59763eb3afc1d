# Rainbow, all six parts, on CartPole. The preset gives it 3-step returns, and its noisy layers do the exploring.
steps: 50_000
env: {id: CartPole-v1, num_envs: 4}
network: {hidden: [128, 128], atoms: 51, v_min: 0, v_max: 100}
agent:
  name: rainbow
  gamma: 0.99
  batch_size: 64
  learning_starts: 1_000
  train_every: 4
  target_sync_every: 100
optimizer: {name: adam, lr: 3e-3, lr_end: 5e-5}
replay: {capacity: 10_000}  # with 50,000, most seeds stay below 250
eval: {every: 5_000, episodes: 20, num_envs: 20}
