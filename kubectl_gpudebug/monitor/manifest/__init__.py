"""The monitor's Kubernetes objects."""
