"""The checks of `doctor`. They send only reads, access reviews and dry runs."""
