"""The agent for a whole node: it finds the GPU containers, and traces each of them for as long as it runs."""
