"""How much a trace may hold, and how little it may hold to be judged."""

MAX_GPUS = 64  # eight GPUs of seven MIG slices fit

LEAST_DURATION_S = 2.0
LEAST_TRACED_S = 0.3
