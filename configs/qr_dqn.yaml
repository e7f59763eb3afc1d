# QR-DQN on CartPole.
extends: dqn.yaml
network: {atoms: 32}
agent: {name: qr_dqn, loss: huber, error_clip: 10}
