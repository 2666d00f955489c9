"""The test bed: a real one-node Kubernetes in private namespaces, whose only simulated part is the GPU."""
