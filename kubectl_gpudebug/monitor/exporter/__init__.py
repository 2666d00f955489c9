"""From containers' records to samples."""
