"""The machinery of an update, which every algorithm shares: the learner, the batch, the networks and the loss."""
