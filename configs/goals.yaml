# A starting point for a goal environment of your own, with hindsight replay. Set env.id.
steps: 100_000
env: {num_envs: 4}
network: {normalize: true, layer_norm: true, hidden: [256]}
agent:
  name: double_dqn
  gamma: 0.98
  n_step: 1
  batch_size: 128
  learning_starts: 200
  train_every: 2
  target_sync_every: 200
  loss: mse
  reward_scale: auto
optimizer: {name: adamw, lr: 3e-3, lr_end: 2e-5, weight_decay: 0.1, max_grad_norm: 10}
exploration: {start: 1.0, end: 0.05, decay_steps: 2_000}
replay: {capacity: 100_000, hindsight: {share: 0.8, strategy: future}}
eval: {every: 10_000, episodes: 20}
