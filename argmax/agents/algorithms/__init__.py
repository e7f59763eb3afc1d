"""The algorithms, one file for each paper. Each is an `Extension` of DQN, which a config's keys turn on."""
