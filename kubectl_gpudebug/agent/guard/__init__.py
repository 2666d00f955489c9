"""Keeps the agent from spending memory and CPU that the workload needs."""
