"""A recording as a Perfetto trace."""
