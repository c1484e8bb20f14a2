"""Users' text, for a terminal."""


def printable(text: str) -> str:
    """Escape control characters, which could move the cursor or change the window's title."""
    return "".join(one if one.isprintable() else repr(one)[1:-1] for one in text)
