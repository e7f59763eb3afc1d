# A tuning of lunarlander.yaml for half of its budget, on other seeds than its results have.
# A trial has eight seeds, because a config may learn to land with most seeds and fail with a few.
base: {extends: lunarlander.yaml, steps: 100_000, eval: {every: 50_000, episodes: 30, num_envs: 30}}
space:
  agent.train_every: [1, 2]
  optimizer.lr: [1e-3, 2.5e-3]
  agent.gamma: [0.99]
trials: 4
seeds: [110, 111, 112, 113, 114, 115, 116, 117]
fresh_seeds: 2
prune: false
resources: {gpus: 0}
