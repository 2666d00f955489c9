"""A pod's past: its status, events and log."""
