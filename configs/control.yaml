# A starting point for a task whose actions are forces or torques, and whose observations are numbers. Set env.id.
extends: vectors.yaml
env: {action_bins: 3}  # full force each way, and none: switching between those makes up for the values between
network: {hidden: [256, 256]}
agent:
  n_step: 2  # one push changes little, but a longer return takes in more of the random pushes
  batch_size: 128
  target_sync_every: 50
optimizer: {name: adamw, lr: 2e-3, lr_end: 5e-5, weight_decay: 0.05}
exploration: {end: 0.1}
eval: {every: 20_000, episodes: 10}  # such tasks' episodes are often 1,000 steps long
