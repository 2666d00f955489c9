"""Runs the probe and guard tests on the kind of kernel that real nodes have: Linux 6.1, with cgroup v2 alone."""
