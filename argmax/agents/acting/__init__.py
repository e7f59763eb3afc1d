"""From observations to actions: the policy, exploration, and the state that lasts through an episode."""
