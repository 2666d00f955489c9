"""One file a verb: parse flags, call the parts, set the exit code."""
