"""Scores the diagnosis on a table of calls from a real GPU."""
