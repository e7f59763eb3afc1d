# Prioritized Double DQN (Schaul et al., 2016), the proportional variant, with the settings of DeepMind's DQN Zoo.
# Departures: each action has a bias of its own, where the paper's share one; a small bonus on each error takes the
# place of the Zoo's 0.1% of uniform draws; and an error is clipped before its importance weight, and not after it.
extends: nature_dqn.yaml
tf32: true  # on a GPU, as in that code, by JAX's default
agent: {name: double_dqn, target_sync_every: 30_000}
optimizer: {lr: 6.25e-5, eps: 6.103515625e-7}  # a quarter of DQN's rate, and so a sixteenth of its eps
exploration: {end: 0.01, hold_steps: 50_000}
replay: {prioritized: true, alpha: 0.6, beta: 0.4, beta_end: 1.0}
eval: {epsilon: 0.01}
