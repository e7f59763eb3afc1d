# Double DQN on Atari, tuned for the best score in a few minutes on a CPU. Pong unless you set env.id.
steps: 700_000
env:
  id: ALE/Pong-v5
  num_envs: 16
  atari: {protocol: nature}
network:
  torso: nature
  width: 0.5  # 16, 32 and 32 channels. In a run of this length, the whole torso is not worth its time
  hidden: [256]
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
  target_sync_every: 400
  reward_clip: sign
  random_shift: 2  # DrQ's idea, at half its size. Without it, Breakout soon stops improving
  shift_ramp_steps: 300_000  # so there is no shift for 150,000 steps, in which Pong is learned
optimizer: {name: adam, lr: 5e-4, lr_end: 5e-5, eps: 1.5e-4, max_grad_norm: 10}
exploration: {start: 1.0, end: 0.01, decay_steps: 25_000}
replay: {capacity: 500_000, prioritized: true, alpha: 0.5}  # up to 3.6 GB; replay.compress=true takes about a tenth
eval: {every: 50_000, episodes: 8, epsilon: 0.001}
checkpoint: {every: 50_000}
log: {every: 2_000}
