"""Users' text and numbers, for a terminal."""


def printable(text: str) -> str:
    """Escape control characters, which could move the cursor or change the window's title."""
    return "".join(one if one.isprintable() else repr(one)[1:-1] for one in text)


def to_age(seconds: float) -> str:
    for unit, length in ("d", 86_400), ("h", 3600), ("m", 60):
        if seconds >= 2 * length:
            return f"{seconds // length:.0f}{unit}"
    return f"{max(0, seconds):.0f}s"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + "s" * (number != 1)
