# mountaincar.yaml, 5 seeds.
base: mountaincar.yaml
seeds: 5
resources: {gpus: 0}
