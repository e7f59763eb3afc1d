# IQN on CartPole.
extends: dqn.yaml
network: {atoms: 8}
agent: {name: iqn, loss: huber, error_clip: 10}
