# A starting point for learning from logged data alone, in any units, with discrete CQL. Set demos.path.
steps: 0
network: {normalize: true, layer_norm: true, dueling: true}
agent:
  name: cql
  cql_weight: 0.1  # at 1, the policy is little more than a copy of the log's
  gamma: 0.99
  batch_size: 128
  loss: mse
  reward_scale: auto
optimizer: {name: adam, lr: 3e-4, max_grad_norm: 10}
demos: {pretrain_updates: 30_000, target_sync_updates: 100}
eval: {every_updates: 3_000}
