"""Whether each group of runs is better than a baseline: the tests, their verdicts, and how a report shows them."""
