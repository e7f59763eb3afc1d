# A tuning of acrobot.yaml, on other seeds than its results have.
base: {extends: acrobot.yaml, eval: {every: 25_000, episodes: 200, num_envs: 200}}
space:
  optimizer.lr: {low: 5e-4, high: 6e-3, log: true}
  agent.gamma: [0.98, 0.99, 0.995]
  agent.n_step: [1, 2, 3, 5]
  agent.target_sync_every: {low: 40, high: 600, log: true}
  agent.loss: [mse, huber]
  network.hidden: [[128, 128], [256, 256]]
  network.layer_norm: [false, true]
  exploration.end: [0.05, 0.1, 0.3]
trials: 30
seeds: [100, 101]
fresh_seeds: 3
resources: {gpus: 0}
