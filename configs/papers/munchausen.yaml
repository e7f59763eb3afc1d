# Munchausen DQN (Vieillard et al., 2020), with the settings of its authors' munchausen_rl/configs/atari.gin.
# Its protocol has sticky actions, and no signal of a lost life. The preset gives α = 0.9, τ = 0.03 and the floor of -1.
# Departures: none but those of all these configs, which docs/atari.md lists.
extends: papers/c51.yaml
env: {atari: {protocol: sticky}}
network: {padded: true, init: glorot}
agent: {name: munchausen, learning_starts: 20_000, target_sync_every: 8_000}
optimizer: {lr: 5e-5, eps_after_correction: false, max_grad_norm: null}  # TensorFlow's Adam
exploration: {hold_steps: 20_000, decay_steps: 250_000}
