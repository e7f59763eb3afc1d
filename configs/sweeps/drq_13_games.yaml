# A variant of drq.yaml on 13 of the 26 games of Atari-100k, one seed: the runs in docs/results.md.
# sweeps/atari100k.yaml is the recipe itself, on the whole protocol.
base:
  extends: drq.yaml
  # In these three keys, the runs differ from the recipe and from Dopamine.
  network: {padded: false}
  optimizer: {eps_after_correction: false}
  env: {atari: {life_loss_clears_stack: false}}
  # These two save time.
  precision: bf16
  eval: {episodes: 30}
grid:
  env.id:
    - ALE/Boxing-v5
    - ALE/Qbert-v5
    - ALE/Alien-v5
    - ALE/Assault-v5
    - ALE/BankHeist-v5
    - ALE/ChopperCommand-v5
    - ALE/DemonAttack-v5
    - ALE/Frostbite-v5
    - ALE/Hero-v5
    - ALE/Kangaroo-v5
    - ALE/KungFuMaster-v5
    - ALE/Pong-v5
    - ALE/Seaquest-v5
resources: {cpus: 1}
