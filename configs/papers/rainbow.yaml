# Rainbow (Hessel et al., 2018), with the settings of DeepMind's DQN Zoo. The preset gives n = 3 and the priorities.
# The noise starts at the Zoo's 0.1. The paper's table gives 0.5.
# Departures: the streams' last layers have biases; the noise is not cut off at two deviations; and evaluation has none.
steps: 50_000_000
tf32: true  # on a GPU, as in that code, by JAX's default
env:
  id: ALE/Pong-v5
  num_envs: 1
  atari: {protocol: nature}
network: {torso: nature, hidden: [512], separate_streams: true, noise_scale: 0.1, init: uniform}
agent:
  name: rainbow
  gamma: 0.99
  batch_size: 32
  learning_starts: 20_000
  train_every: 4
  target_sync_every: 8_000
  reward_clip: clip
optimizer: {name: adam, lr: 6.25e-5, eps: 1.5625e-4, eps_after_correction: true, max_grad_norm: 10}  # eps is 0.005 / 32
replay: {capacity: 1_000_000, beta: 0.4, beta_end: 1.0, cross_entropy: true}
eval: {every: 250_000, episodes: 30, epsilon: 0, num_envs: 8}
checkpoint: {every: 250_000}
log: {every: 10_000}
