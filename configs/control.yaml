# A starting point for a task whose actions are forces or torques, and whose observations are numbers. Set env.id.
extends: vectors.yaml
env: {action_bins: 3}  # full force each way, and none: switching between those makes up for the values between
agent: {gamma: 0.98, n_step: 5}  # one push changes little, so a return spans several
optimizer: {lr_end: 2e-4}
exploration: {end: 0.1}
eval: {every: 20_000, episodes: 10}  # such tasks' episodes are often 1,000 steps long
