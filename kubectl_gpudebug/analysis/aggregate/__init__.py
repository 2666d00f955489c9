"""Records to figures, in bounded memory."""
