# Munchausen DQN on CartPole.
extends: dqn.yaml
agent: {name: munchausen}
