# Plain DQN on CartPole.
extends: cartpole.yaml
network: {dueling: false}
agent: {name: dqn}
