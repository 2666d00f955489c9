"""Why two traces differ."""
