"""PettingZoo's environments, each shown as one Gymnasium environment in which a step is one player's move."""
