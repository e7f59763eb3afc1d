# Double DQN on CartPole, with no dueling head.
extends: dqn.yaml
agent: {name: double_dqn}
