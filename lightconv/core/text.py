"""Wording shared by all messages. Text from a file reaches a message only through `printable`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

MOST_LISTED = 1000
_MOST_LINES = 50


def decode_name(raw: bytes) -> str:
    """safetensors needs valid Unicode, so bytes that are not UTF-8 are spelt out as `\\xNN`."""
    return raw.decode("utf-8", "backslashreplace")


def valid_name(text: str) -> str:
    """As `decode_name`, for text that may hold lone surrogates, which JSON and pickles allow."""
    return decode_name(text.encode(errors="surrogatepass"))


def printable(value: object) -> str:
    """Spell out control characters, so that no name can move the cursor or fake a line."""
    text = str(value)
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def quote(value: object) -> str:
    return f"'{printable(value)}'"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def byte_size(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if size < 1024 or unit == "TiB":
            break
        size /= 1024
    return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"


def listing(lines: Sequence[object], most: int = _MOST_LINES) -> str:
    """Indented lines, to follow a heading."""
    shown = [printable(line) for line in lines[:most]]
    if len(lines) > most:
        shown.append(f"and {len(lines) - most:,} more")
    return "".join(f"\n  {line}" for line in shown)


def examples(names: Sequence[str], most: int = 3) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(quote, names[:most])) + rest


def nearest(word: str, candidates: Iterable[str]) -> str | None:
    """The candidate most like `word`, if any is close. Letter case does not count."""
    import difflib  # These would cost --help 1 ms.
    import heapq

    wanted = word.casefold()[:256]
    triples = {wanted[at : at + 3] for at in range(len(wanted))}

    def likeness(name: str) -> int:
        return 2 * sum(map(name.casefold().__contains__, triples)) - abs(len(name) - len(word))

    # difflib is too slow for every name of a large model, so it judges a shortlist.
    shortlist = {name.casefold()[:256]: name for name in heapq.nlargest(24, candidates, likeness)}
    close = difflib.get_close_matches(wanted, shortlist, n=1)
    return shortlist[close[0]] if close else None


def did_you_mean(word: str, candidates: Iterable[str]) -> str:
    close = nearest(word, candidates)
    return "" if close is None else f" Did you mean {quote(close)}?"
