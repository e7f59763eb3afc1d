# Double DQN as van Hasselt et al. (2016) first compare it: the Nature settings, with only the target changed.
extends: nature_dqn.yaml
agent: {name: double_dqn}
