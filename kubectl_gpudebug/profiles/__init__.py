"""Reads PyTorch profiler traces into records."""
