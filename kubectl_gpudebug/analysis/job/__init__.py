"""A distributed job: its pods and ranks, judged together."""
