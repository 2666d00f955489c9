"""Readable names for kernels that were loaded long before we attached."""
