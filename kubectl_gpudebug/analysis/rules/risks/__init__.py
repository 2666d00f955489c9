"""Nothing is lost yet, or the loss is by choice."""
