# Bootstrapped DQN with randomized priors, for a small task whose rewards are hard to find. CartPole unless you set env.id.
# The ensemble is that of bsuite's baseline, with a sixteenth of its learning for each step. Its members do the exploring,
# so the preset sets ε to 0. `init` is Sonnet's, as in bsuite. The usual one would make the priors five times as large.
steps: 50_000
env: {id: CartPole-v1, num_envs: 4}
network: {hidden: [50, 50], members: 20, prior_scale: 3, member_share: 0.5, init: truncated_normal}
agent:
  name: bootstrapped
  gamma: 0.99
  batch_size: 32
  learning_starts: 128
  train_every: 4
  target_sync_every: 16
  loss: mse
optimizer: {name: adam, lr: 1e-3, eps_after_correction: true, max_grad_norm: null}
replay: {capacity: 10_000}
eval: {every: 5_000, episodes: 20, num_envs: 20}
