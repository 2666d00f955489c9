"""The one way to the API server: kubeconfig, connections, objects and rights."""
