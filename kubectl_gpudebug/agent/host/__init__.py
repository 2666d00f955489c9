"""The host's side of a target, from /proc and its cgroup."""
