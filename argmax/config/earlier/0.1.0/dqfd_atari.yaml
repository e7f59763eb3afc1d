# DQfD on Atari, from the demonstrations in demos.npz. Pong unless you set env.id.
extends: atari.yaml
steps: 50_000
agent:
  name: dqfd
  n_step: 10
  learning_starts: 0
exploration: {start: 0.01, end: 0.01}
demos: {path: demos.npz, pretrain_updates: 10_000, target_sync_updates: 250}
eval: {every: 10_000}
