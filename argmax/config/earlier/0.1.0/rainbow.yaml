# Rainbow, all six parts, on CartPole. Its noisy layers do the exploring.
extends: c51.yaml
network: {dueling: true}
agent: {name: rainbow}
exploration: {start: 0, end: 0}
