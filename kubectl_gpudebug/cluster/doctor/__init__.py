"""The checks of `doctor`. They send only reads, access reviews and dry runs.

They are those that a trace makes, but run all at once, so that one that fails hides no other.
"""
