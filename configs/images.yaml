# A starting point for a task of your own whose observations are an image, or have one. Set env.id.
steps: 400_000
env: {num_envs: 8}
network: {normalize: true, layer_norm: true, dueling: true}
agent:
  name: double_dqn
  gamma: 0.99
  n_step: 1
  batch_size: 64
  learning_starts: 1_000
  train_every: 8
  target_sync_every: 800
  loss: mse  # a clipped error would learn the median return, which ignores rare and large rewards
  reward_scale: auto
optimizer: {name: adam, lr: 1e-3, lr_end: 2e-5, max_grad_norm: 10}
exploration: {start: 1.0, end: 0.05, decay_steps: 50_000}
replay: {capacity: 200_000}
eval: {every: 20_000, episodes: 20}
