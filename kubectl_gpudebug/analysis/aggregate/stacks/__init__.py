"""Samples of stacks, set beside the calls and the I/O round them."""
