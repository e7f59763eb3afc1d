# DrQ(ε) on Atari-100k, with the settings of Dopamine's labs/atari_100k/configs/DrQ_eps.gin.
# The preset has the algorithm's own keys, and `--dry-run` shows them. Pong unless you set env.id.
# der.yaml, spr.yaml and bbf.yaml extend this, for the protocol.
# Departure: an image moves by -4 to 4 pixels, as in the paper. Dopamine's crop is off by one, and moves it by -4 to 3.
steps: 100_000
tf32: true  # on a GPU, as in that code, by JAX's default
env:
  id: ALE/Pong-v5
  num_envs: 1
  atari: {protocol: nature, life_loss_clears_stack: true}
network: {padded: true}
agent: {name: drq, batch_size: 32, reward_clip: clip}
optimizer: {eps_after_correction: true}
replay: {capacity: 100_000}
eval: {every: 0, episodes: 100, epsilon: 0.001, num_envs: 16}
checkpoint: {every: 10_000}
log: {every: 1_000}
