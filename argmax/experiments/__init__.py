"""Work that starts many runs: sweeps and tunings."""
