"""Users' text on a terminal."""


def printable(text: str) -> str:
    """`text` without the control characters that a terminal would act on."""
    return "".join(c if c.isprintable() else " " for c in text)
