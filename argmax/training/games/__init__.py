"""Training in games with several players: their steps, the pool of earlier policies, and who is strongest."""
