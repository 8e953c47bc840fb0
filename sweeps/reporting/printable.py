def printable(text: str) -> str:
    """One line, with nothing in it that a terminal would act on."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
