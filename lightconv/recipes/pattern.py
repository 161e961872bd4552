"""The patterns that rules match names with."""

from __future__ import annotations

from collections.abc import Collection

from lightconv.core.text import quote
from lightconv.recipes.placeholders import (
    Invalid,
    Literal,
    Tables,
    Token,
    Wildcard,
    parse_placeholder,
    split,
)

__all__ = ["Captures", "Invalid", "Pattern", "Scan", "Tables"]

Captures = tuple[str, ...]
"""The text that each placeholder of a pattern took, in order."""


class Pattern:
    """A parsed `match`. Raises Invalid if `text` is not one."""

    def __init__(self, text: str, table_names: Collection[str] = ()) -> None:
        self.text = text
        self.tokens: list[Token] = [
            piece if isinstance(piece, Literal) else parse_placeholder(piece, table_names)
            for piece in split(text)
        ]
        self.placeholders = [token for token in self.tokens if not isinstance(token, Literal)]
        self.literals = [token.text for token in self.tokens if isinstance(token, Literal)]
        names = [placeholder.name for placeholder in self.placeholders if placeholder.name]
        if len(set(names)) < len(names):
            raise Invalid(f"{quote(text)} uses a placeholder's name twice.")
        # These rule out most names without a scan.
        self.head = self._literal_at(0)
        self.tail = self._literal_at(-1)
        self.longest_literal = max(self.literals, key=len, default="")

    def _literal_at(self, index: int) -> str:
        token = self.tokens[index] if self.tokens else None
        return token.text if isinstance(token, Literal) else ""

    def match(self, name: str, tables: Tables) -> Captures | None:
        """What the placeholders take if the pattern covers all of `name`, or else None."""
        if not self.placeholders:
            return () if name == self.head else None
        if not (name.startswith(self.head) and name.endswith(self.tail)):
            return None
        scan = Scan(self, name, tables)
        return scan.captures(len(name)) if len(name) in scan.new_ends(0) else None

    def any_in(self, names: Collection[str], tables: Tables) -> bool:
        if not self.placeholders:
            return self.head in names
        literal = self.longest_literal
        return any(self.match(name, tables) is not None for name in names if literal in name)

    def spell(self, captures: Captures) -> str:
        """The name that gives these captures."""
        if not self.placeholders:
            return self.head
        taken = iter(captures)
        return "".join(
            token.text if isinstance(token, Literal) else next(taken) for token in self.tokens
        )


class Scan:
    """One pattern moving over one name, from any number of starting positions.

    Each token notes every position at which it can end, with the position at which it then began.
    For `{a}_{b}` on `x_y_z`:

        {a}   1 from 0, 2 from 0, ... 5 from 0
        _     4 from 3, 2 from 1
        {b}   5 from 4, 3 from 2, 4 from 2

    Reading back from 5, `b` is `z` and `a` is `x_y`. No token visits a position twice, so all the
    work is in proportion to the name's length times the pattern's.
    """

    def __init__(self, pattern: Pattern, name: str, tables: Tables) -> None:
        self._name = name
        self._tables = tables
        self._trail: list[tuple[Token, dict[int, int]]] = [(token, {}) for token in pattern.tokens]

    def new_ends(self, start: int) -> list[int]:
        """Where a match from `start` can end, last first, without those returned before."""
        positions = [start]
        for token, began_at in self._trail:
            positions = self._advance(token, positions, began_at)
            if not positions:
                break
        return positions

    def _advance(self, token: Token, starts: list[int], began_at: dict[int, int]) -> list[int]:
        reached = []
        # Later starts claim an end first, so earlier placeholders take all that they can.
        for start in starts:
            for end in token.ends(self._name, start, self._tables):
                if end not in began_at:
                    began_at[end] = start
                    reached.append(end)
                elif isinstance(token, Wildcard):
                    break  # The start that claimed this end claimed all those after it too.
        return sorted(reached, reverse=True)

    def captures(self, end: int) -> Captures:
        """What the placeholders took in the match that stops at `end`."""
        taken = []
        for token, began_at in reversed(self._trail):
            start = began_at[end]
            if not isinstance(token, Literal):
                taken.append(self._name[start:end])
            end = start
        return tuple(reversed(taken))
