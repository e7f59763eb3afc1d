# atari.yaml on Pong, 3 seeds.
base: atari.yaml
seeds: 3
resources: {cpus: 2, gpus: 0.25}
