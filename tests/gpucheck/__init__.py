"""`make gpu-check`: holds the assumptions in docs/limits.md against a real GPU."""
