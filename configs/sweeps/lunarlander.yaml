# lunarlander.yaml, 20 seeds, at its own budget and at half of it.
base: lunarlander.yaml
grid: {steps: [100_000, 200_000]}
seeds: 20
resources: {gpus: 0}
