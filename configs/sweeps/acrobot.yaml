# acrobot.yaml, 20 seeds.
base: acrobot.yaml
seeds: 20
resources: {gpus: 0}
