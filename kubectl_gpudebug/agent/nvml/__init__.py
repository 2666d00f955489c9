"""GPU figures from the target's own NVML library, which runs in a sandboxed child."""
