"""Plain types that the other parts of the analysis share, and simple questions about them."""
