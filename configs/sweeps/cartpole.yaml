# cartpole.yaml, 20 seeds.
base: cartpole.yaml
seeds: 20
resources: {gpus: 0}
