"""Find out why a running GPU pod is slow, without restarting it."""

__version__ = "0.1.0"
