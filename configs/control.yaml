# A starting point for a task whose actions are real numbers, and whose observations are numbers too. Set env.id.
# Such an action usually changes little in one step, so the returns span several.
extends: vectors.yaml
agent: {gamma: 0.98, n_step: 5}
optimizer: {lr_end: 2e-4}
exploration: {end: 0.1}
