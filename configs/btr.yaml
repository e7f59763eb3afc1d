# BTR on Atari for 200 million frames, for a GPU, with the settings of its authors' code, BeyondTheRainbowICML.
# It has no Atari score of ours. Try `--dry-run --time` first. Pong unless you set env.id.
# That code's importance weights have the priorities' exponent, 0.2, and so do these.
# Departures: ε goes on at 0.01, where theirs is 0 in the run's second half; acting uses evenly spaced fractions; and a
# priority comes from the quantile loss.
steps: 50_000_000
tf32: true  # on a GPU, as in that code, by PyTorch's default for convolutions
env:
  id: ALE/Pong-v5
  num_envs: 64
  atari: {protocol: sticky}
network: {torso: impala, width: 2, pool: 6, hidden: [512], separate_streams: true, init: uniform}
agent:
  name: btr
  munchausen: {online_bonus: true}
  batch_size: 256
  learning_starts: 200_000
  train_every: 64
  target_sync_every: 32_000  # 500 updates
  reward_clip: clip
optimizer: {name: adam, lr: 1e-4, eps: 1.953125e-5, eps_after_correction: true, max_grad_norm: 10}  # eps is 0.005 / 256
exploration: {start: 1.0, end: 0.01, decay_steps: 2_000_000, curve: exponential}
replay: {capacity: 1_048_576}
eval: {every: 250_000, episodes: 100, epsilon: 0.01}
checkpoint: {every: 250_000}
log: {every: 10_000}
