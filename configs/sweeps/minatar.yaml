# minatar.yaml on Breakout and Space Invaders, with all six actions, 3 seeds.
base: minatar.yaml
grid:
  env.id: [MinAtar/Breakout-v0, MinAtar/SpaceInvaders-v0]
seeds: 3
resources: {gpus: 0}
