# atari.yaml on three games with sticky actions, one seed. It uses bfloat16, to save time.
base:
  extends: atari.yaml
  precision: bf16
  env: {atari: {sticky_actions: 0.25, no_op_starts: 0}}
grid:
  env.id: [ALE/Breakout-v5, ALE/Qbert-v5, ALE/NameThisGame-v5]
resources: {cpus: 1}
