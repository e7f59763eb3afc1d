# atari.yaml on Breakout, for a million steps.
base: {extends: atari.yaml, steps: 1_000_000, env: {id: ALE/Breakout-v5}}
resources: {cpus: 2}
