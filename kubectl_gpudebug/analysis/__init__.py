"""Records in, summary out. Pure: no I/O and no clock."""
