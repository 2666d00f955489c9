"""Where the time goes: estimated from calls and NVML, or measured from a profile."""
