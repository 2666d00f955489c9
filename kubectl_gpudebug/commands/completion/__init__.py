"""Shell completion, by the protocol that kubectl uses for its plugins."""
