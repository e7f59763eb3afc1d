"""`argmax report`: learning curves, tables and statistics from run folders."""
