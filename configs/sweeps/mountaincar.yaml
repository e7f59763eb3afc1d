# mountaincar.yaml, 20 seeds.
base: mountaincar.yaml
seeds: 20
resources: {gpus: 0}
