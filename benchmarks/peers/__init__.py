"""The same work in PyTorch, Stable-Baselines3 and SBX. They need `pip install -r benchmarks/requirements.txt`."""
