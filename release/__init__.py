"""Builds what a release ships. None of this is installed with the plugin."""
