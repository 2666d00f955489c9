"""`explain`."""


def explain() -> None:
    """Not built yet."""
    raise NotImplementedError
