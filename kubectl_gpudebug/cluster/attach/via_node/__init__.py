"""--via node: a trace from a short-lived pod on the target's node."""
