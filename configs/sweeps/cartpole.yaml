# cartpole.yaml, 10 seeds.
base: cartpole.yaml
seeds: 10
resources: {gpus: 0}
