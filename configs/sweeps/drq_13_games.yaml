# drq.yaml on 13 of the 26 games of Atari-100k, one seed. sweeps/atari100k.yaml is the whole protocol.
# Departures, to save time: bfloat16, and 30 evaluation episodes in place of 100.
base: {extends: drq.yaml, precision: bf16, eval: {episodes: 30}}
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
