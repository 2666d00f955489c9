"""The data of `top`: what Kubernetes allocated, and what the monitor and dcgm-exporter measure."""
