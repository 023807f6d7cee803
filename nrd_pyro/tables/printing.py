"""A user's text, made safe for a terminal."""


def printable(text: str) -> str:
    """With control characters spelt out."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
