# Discrete CQL on MountainCar, offline: it learns from demos.npz alone, and is then evaluated.
steps: 0
env: {id: MountainCar-v0}
network: {hidden: [128, 128], layer_norm: true}
agent: {name: cql, cql_weight: 1.0, batch_size: 64}
optimizer: {name: adam, lr: 1e-3}
demos: {path: demos.npz, pretrain_updates: 10_000, target_sync_updates: 100}
eval: {episodes: 20, num_envs: 20}
