# Data-efficient Rainbow on Atari-100k, with the settings of Dopamine's labs/atari_100k/configs/DER.gin.
# The preset has the algorithm's own keys, and `--dry-run` shows them. Pong unless you set env.id.
extends: drq.yaml
network: {noise_scale: 0.1}
agent: {name: der}
exploration: {start: 0.01}  # with noisy layers, Dopamine ignores that file's schedule and keeps ε at its last value
replay: {cross_entropy: true}
