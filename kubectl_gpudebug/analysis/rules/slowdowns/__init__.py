"""The job works, but loses time."""
