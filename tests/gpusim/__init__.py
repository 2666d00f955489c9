"""A simulated GPU: stand-ins for NVIDIA's public driver, runtime, NVML and NCCL interfaces. See README.md."""
