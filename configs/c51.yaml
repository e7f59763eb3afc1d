# C51 on CartPole, whose discounted returns lie between 0 and 100.
extends: dqn.yaml
network: {atoms: 51, v_min: 0, v_max: 100}
agent: {name: c51, loss: huber}
