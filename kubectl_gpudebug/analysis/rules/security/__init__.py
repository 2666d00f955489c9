"""The workload may not be what it should be."""
