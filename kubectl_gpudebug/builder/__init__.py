"""Building the debug image with the user's container tool, and getting it to where nodes find it."""
