"""The cluster's GPU pods and nodes, for `top`."""
