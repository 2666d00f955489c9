"""What runs beside the target: discovery, probes, kernel names, NVML and host signals."""
