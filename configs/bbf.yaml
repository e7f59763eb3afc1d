# BBF on Atari-100k, for a GPU, with the settings of google-research's bigger_better_faster/bbf/configs/BBF.gin.
# It has no Atari score of ours. Try `--dry-run --time` first. Pong unless you set env.id.
# It does 2 updates a step. For the paper's 8, set agent.updates_per_train to that: the resets count updates.
# Departure: an episode's last observation is predicted too.
extends: drq.yaml
env: {atari: {no_op_starts: 116}}  # that code idles for up to 29 steps, of 4 frames each
network: {torso: impala, width: 4, hidden: [2048], padded: false}
agent:
  name: bbf
  resets: {every_updates: 40_000, keep: 0.5}
  anneal: {n_step: 10, gamma: 0.97, updates: 10_000}
# That file asks for priorities, but the code makes them from a batch's mean loss, so no step's own error counts.
replay: {prioritized: false}
