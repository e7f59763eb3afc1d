# A starting point for a task whose actions are real numbers, and whose observations are numbers too. Set env.id.
extends: vectors.yaml
agent: {n_step: 3}
