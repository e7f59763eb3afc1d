"""The names of the vital signs in a run's log. `docs/troubleshooting.md` says what each one measures."""

# From the network, on some of the replay's observations
LARGEST_VALUE = "vitals/largest_value"
VALUE_SPREAD = "vitals/value_spread"
DORMANT_SHARE = "vitals/dormant_share"
TOP_ACTION_SHARE = "vitals/top_action_share"
ACTION_CHANGES = "vitals/action_changes"

# From the optimizer
UPDATE_SIZE = "vitals/update_size"
WEIGHT_SIZE = "vitals/weight_size"
WEIGHT_GROWTH = "vitals/weight_growth"

# From the stored rewards
LOWEST_REWARD = "vitals/lowest_reward"
HIGHEST_REWARD = "vitals/highest_reward"

# From an evaluation
PREDICTED_VALUE = "eval_predicted_value"
DISCOUNTED_RETURN = "eval_discounted_return"
RANDOM_RETURN = "eval_random_return"
RANDOM_MARGIN = "eval_random_margin"
