# A tuning of lunarlander.yaml for half of its budget, on other seeds than its results have.
base: {extends: lunarlander.yaml, steps: 100_000, eval: {every: 25_000, episodes: 30, num_envs: 30}}
space:
  optimizer.lr: {low: 5e-4, high: 5e-3, log: true}
  agent.gamma: [0.99, 0.995]
  agent.n_step: [3, 5, 8]
  agent.train_every: [2, 4]
  agent.target_sync_every: {low: 50, high: 500, log: true}
  exploration.decay_steps: [5_000, 20_000]
trials: 14
seeds: [100, 101]
fresh_seeds: 3
resources: {gpus: 0}
