"""Around many runs, and after one: sweeps, reports, video and export."""
