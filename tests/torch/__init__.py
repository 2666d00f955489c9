"""Unmodified PyTorch over the simulator. `python -m tests.torch` runs the checks; plain pytest finds none."""
