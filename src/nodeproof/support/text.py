"""Text for people: safe to show, with figures and counts in one style."""


def figure(value: float, unit: str = "") -> str:
    if unit == "share":
        return f"{100 * value:.3g}%"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def quantity(value: float, unit: str) -> str:
    """A figure with its unit."""
    return figure(value, unit) if unit in ("", "share") else f"{figure(value)} {unit}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def printable(text: str) -> str:
    """Spell out control characters, so that a name or a log line cannot steer the terminal or forge a line."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
