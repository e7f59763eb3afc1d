# DQfD on MountainCar, from the demonstrations in demos.npz. `argmax record` makes such a file.
steps: 20_000
env: {id: MountainCar-v0, num_envs: 4}
network: {hidden: [128, 128]}
agent:
  name: dqfd
  gamma: 0.99
  n_step: 10
  batch_size: 64
  train_every: 4
  target_sync_every: 200
  margin: {kind: hard, size: 0.8, weight: 1.0}
optimizer: {name: adam, lr: 2e-3, lr_end: 1e-4}
replay: {capacity: 20_000}
demos: {path: demos.npz, pretrain_updates: 5_000, target_sync_updates: 100}
eval: {every: 5_000, episodes: 20, num_envs: 20}
