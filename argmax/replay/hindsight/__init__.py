"""Hindsight replay (Andrychowicz et al., 2017): sampled steps get goals that their episodes did reach."""
