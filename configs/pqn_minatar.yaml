# PQN on MinAtar, with the settings of its authors' purejaxql, for a fifth of their steps. It needs the minatar extra.
steps: 2_000_000
tf32: true  # on a GPU, as in that code, by JAX's default
env:
  id: MinAtar/Asterix-v1
  num_envs: 128
  kwargs: {sticky_action_prob: 0.0}  # they play gymnax's MinAtar, which has no sticky actions. MinAtar's own is 0.1
network:
  torso: minatar
  hidden: [128]
  channel_norm: true
  init: he
  input_scale: 0.00392156862745098  # they divide by 255, though the cells are 0 or 1
agent:
  name: pqn
  gamma: 0.99
  rollout: {size: 4096, epochs: 2, minibatches: 32, trace_decay: 0.65}  # 32 steps of each environment
  losses: {td: {weight: 0.5}}  # half the squared error
optimizer: {lr: 5e-4, lr_end: 0, decay_steps: 10_000_000, eps_after_correction: true, max_grad_norm: 10}
exploration: {start: 1.0, end: 0.05, decay_steps: 1_000_000}
eval: {every: 500_000, episodes: 64, num_envs: 64}
checkpoint: {every: 500_000}
log: {every: 50_000}
