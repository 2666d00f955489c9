"""The verdict of the moment, while a trace goes on."""
