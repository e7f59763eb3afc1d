# A first tuning, of a few minutes: it mends a poor config for CartPole.
base:
  env: {id: CartPole-v1, num_envs: 4}
  steps: 30_000
  network: {hidden: [64, 64]}
  agent: {gamma: 0.9, n_step: 1, target_sync_every: 5_000, learning_starts: 1_000}
  optimizer: {lr: 2e-5}
  exploration: {decay_steps: 8_000}
  eval: {every: 3_000, episodes: 20, num_envs: 20}
space:
  optimizer.lr: {low: 1e-5, high: 1e-2, log: true}
  agent.gamma: [0.9, 0.99, 0.995]
  agent.n_step: [1, 3, 5, 10]
  agent.target_sync_every: {low: 50, high: 5_000, log: true}
trials: 20
seeds: 2
