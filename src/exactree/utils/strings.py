"""Escaping, quoting and formatting of text for messages and labels."""

import math
from collections.abc import Sequence


def escape_unprintable(text: object) -> str:
    """Escape the characters that a terminal would interpret or hide, such as newline and ESC."""
    if (text := str(text)).isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def quote_category(category: str) -> str:
    """Escape `category`, and quote it if it would be ambiguous in a set such as `{a, b}`."""
    has_delimiter = any(char in category for char in ',{}"')
    if not category or category != category.strip() or has_delimiter:
        category = '"' + category.replace('"', '""') + '"'
    return escape_unprintable(category)


def pluralize(count: int, singular: str, plural: str = "") -> str:
    """Return `count` with its noun: "1 row", "2 rows". `plural` defaults to `singular` + "s"."""
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"


def format_percent(fraction: float, n_decimals: int = 1) -> str:
    """Add decimals where needed, so that only 0 reads as 0% and only 1 as 100%."""
    distance = 100 * min(fraction, 1 - fraction)
    if 0 < distance < 1e-6:
        return "<0.000001%" if fraction < 0.5 else ">99.999999%"
    if 0 < distance < 10**-n_decimals:
        n_decimals = 1 - math.floor(math.log10(distance))
    return f"{fraction:.{n_decimals}%}"


def format_number(number: float, n_digits: int = 6) -> str:
    """Round to `n_digits` significant digits, but keep the integer part of an ordinary number."""
    if 1 <= abs(number) < 1e15:
        n_digits = max(n_digits, len(f"{abs(number):.0f}"))
    return f"{number + 0.0:,.{n_digits}g}"


def join_with_and(parts: Sequence[str]) -> str:
    """Join `parts` as "a, b and c"."""
    return " and ".join([", ".join(parts[:-1]), parts[-1]]) if len(parts) > 1 else "".join(parts)


def truncate_text(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else text[: max_length - 1] + "…"
