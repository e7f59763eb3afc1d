# acrobot.yaml, 5 seeds.
base: acrobot.yaml
seeds: 5
resources: {gpus: 0}
