"""The typed records that pass between the parts, and their encoding."""
