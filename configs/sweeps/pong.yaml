# atari.yaml on Pong, 5 seeds.
base: atari.yaml
seeds: 5
resources: {cpus: 2, gpus: 0.25}
