# C51 (Bellemare et al., 2017), with the settings of DeepMind's DQN Zoo.
# Departures: none but those of all these configs, which docs/atari.md lists.
steps: 50_000_000
tf32: true  # on a GPU, as in that code, by JAX's default
env:
  id: ALE/Pong-v5
  num_envs: 1
  atari: {protocol: nature}
network: {torso: nature, hidden: [512], init: uniform}  # with the head's usual 51 atoms, from -10 to 10
agent:
  name: c51
  gamma: 0.99
  batch_size: 32
  learning_starts: 50_000
  train_every: 4
  target_sync_every: 10_000
  reward_clip: clip
optimizer: {name: adam, lr: 2.5e-4, eps: 3.125e-4, eps_after_correction: true, max_grad_norm: 10}  # eps is 0.01 / 32
exploration: {start: 1.0, end: 0.01, hold_steps: 50_000, decay_steps: 1_000_000}
replay: {capacity: 1_000_000}
eval: {every: 250_000, episodes: 30, epsilon: 0.001, num_envs: 8}
checkpoint: {every: 250_000}
log: {every: 10_000}
