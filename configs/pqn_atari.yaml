# PQN on Atari, with the settings of CleanRL's pqn_atari_envpool.py. Pong unless you set env.id. It has no measured score.
# Departure: the convolutions are normalized over their channels, as in the paper's own code, and not over the whole map.
steps: 10_000_000
tf32: true  # on a GPU, as in that code, by PyTorch's default for convolutions
env:
  id: ALE/Pong-v5
  num_envs: 8
  atari: {protocol: nature, fire_on_reset: true}  # as EnvPool does by default
network: {torso: nature, hidden: [512], channel_norm: true, init: orthogonal}
agent:
  name: pqn
  gamma: 0.99
  rollout: {size: 1024, epochs: 4, minibatches: 4, trace_decay: 0.65}  # 128 steps of each environment
  reward_clip: sign
optimizer: {lr: 2.5e-4, lr_end: 0, max_grad_norm: 10}
exploration: {start: 1.0, end: 0.01, decay_steps: 1_000_000}
eval: {every: 250_000, episodes: 8, epsilon: 0.001}
checkpoint: {every: 250_000}
log: {every: 10_000}
