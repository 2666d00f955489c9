"""Where wall time went."""
