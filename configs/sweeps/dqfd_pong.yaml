# DQfD on Pong. First make its 10 games: argmax record pretrained:pong --episodes 10 --out demos.npz
base: dqfd_atari.yaml
resources: {cpus: 2}
