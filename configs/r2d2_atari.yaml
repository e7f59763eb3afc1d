# R2D2 on Atari (Kapturowski et al., 2019), for a GPU. Pong unless you set env.id. It has no measured score.
# The loss, the layers and the games are those of SEED RL's code.
# Departures, to fit one machine: 16 sequences in a batch, not 64; one process with a falling ε, unless you set
# distributed.actors; and a replay of a quarter of the size. Also, the LSTM is not given the last action and reward, and
# the advantages have biases.
steps: 10_000_000
tf32: true  # on a GPU, as in that code, by TensorFlow's default
env:
  id: ALE/Pong-v5
  num_envs: 16
  atari: {protocol: nature, life_loss_ends_backup: false, full_action_space: true}
network: {torso: nature, hidden: [512, 512], memory_size: 512, separate_streams: true, init: glorot}
agent:
  name: r2d2
  gamma: 0.997
  batch_size: 16
  sequence_length: 80
  # eps and max_grad_norm are meant for half the sum of a sequence's squared errors. Argmax takes their mean, so this
  # weight is half of sequence_length. Change the two together.
  losses: {td: {weight: 40}}
  burn_in: 40
  learning_starts: 50_000
  train_every: 160  # so each step is trained on about 8 times, as in DQN
  target_sync_every: 400_000  # 2,500 updates
optimizer: {name: adam, lr: 1e-4, eps: 1e-3, max_grad_norm: 40}
exploration: {start: 1.0, end: 0.01, decay_steps: 1_000_000}
replay: {capacity: 1_000_000}
eval: {every: 250_000, episodes: 8, epsilon: 0.001}
checkpoint: {every: 250_000}
log: {every: 10_000}
