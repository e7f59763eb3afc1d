# Double DQN on Atari, tuned to learn in few steps. Pong unless you set env.id.
steps: 500_000
env:
  id: ALE/Pong-v5
  num_envs: 16
  atari: {protocol: nature}
network:
  torso: nature
  hidden: [512]
  dueling: true
  layer_norm: true
  normalize: true  # without this, shifted images make Pong far slower to learn
agent:
  name: double_dqn
  gamma: 0.99
  n_step: 5
  batch_size: 32
  learning_starts: 5_000
  train_every: 4
  target_sync_every: 1_000
  reward_clip: sign
  random_shift: 2  # DrQ's idea, at half its size. Without it, Breakout soon stops improving
optimizer: {name: adam, lr: 2.5e-4, lr_end: 5e-5, eps: 1.5e-4, max_grad_norm: 10}
exploration: {start: 1.0, end: 0.01, decay_steps: 25_000}
replay: {capacity: 500_000, prioritized: true, alpha: 0.5}  # up to 3.6 GB; replay.compress=true takes about a tenth
eval: {every: 50_000, episodes: 8, epsilon: 0.001}
checkpoint: {every: 50_000}
log: {every: 2_000}
