"""Text from a target, made harmless."""


def printable(text: str) -> str:
    """Spell out whatever could steer a terminal, reorder text or break a line, as in a Python string.

    Rich and Textual read markup in a `str`, so hand them the result inside a `Text`.
    """
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)
