"""The body of a `forward`: small statements joined into lines, and values under short names."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from heapq import heappop, heappush
from itertools import count

from lightconv.porting import formatting
from lightconv.porting.classes import Definition, Module
from lightconv.porting.formatting import INDENT
from lightconv.torch.code import MEMBER, TOKEN, VARIABLE, Statement

_RETURN = "return"
_PLAIN_NAMES = ("x", "y", "z")
_MOST_CALLS = 3
_LONG_LIFE = 6
"""A value that outlives so many lines gets a name that says so."""
_LONG_NAME = "branch"
"""Stands for each variable while a line is measured, before they have names."""
_TYPES = {"size": "int", "device": "torch.device", "parts": "tuple[Tensor, ...]"}
_CALL = re.compile(r"\w\(")
_RESHAPING = re.compile(r"\.(?:permute|transpose|reshape|flatten|unflatten)\(")


def method(
    module: Module,
    definition: Definition,
    attributes: Mapping[str, str],
    given: Mapping[str, str],
    checks: Sequence[str],
) -> list[str]:
    """Its lines, which begin with `checks`.

    `attributes` has the name of each member, and `given` those of some variables.
    """
    spelt = {member: f"self.{attributes[member]}" for member in definition.members()}
    last = Statement(_RETURN, ", ".join(definition.outputs))
    statements = _joined(module, [*definition.statements, last], {**spelt, **given})
    scope = _Scope(statements, module.trace.hints, given)
    parameters = [
        f"{scope.name(token, -1)}: {_TYPES.get(module.trace.hints.get(token, ''), 'Tensor')}"
        for token in definition.inputs
    ]
    types = [
        _TYPES.get(module.trace.hints.get(token, ""), "Tensor") for token in definition.outputs
    ]
    returned = types[0] if len(types) == 1 else f"tuple[{', '.join(types)}]"
    lines = formatting.signature("forward", parameters, returned if len(types) < 5 else "tuple")
    lines += [2 * INDENT + line for line in checks]

    for at, statement in enumerate(statements):
        code = TOKEN.sub(lambda token: spelt.get(token[0]) or scope[token[0]], statement.expression)
        if statement.carried:
            holder = statement.members[0]
            is_dict = module.trace.members[holder].constructor.callee == "nn.ModuleDict"
            lines += _loop(statement, at, spelt[holder] + ".values()" * is_dict, scope)
            continue
        scope.release(statement.reads, at)
        targets = VARIABLE.sub(lambda token: scope.name(token[0], at), statement.targets)  # noqa: B023
        head = f"{_RETURN} " if targets == _RETURN else f"{_without_unused(targets)} = "
        lines += formatting.broken(head, code, 2)
    return lines


def _loop(statement: Statement, at: int, blocks: str, scope: _Scope) -> list[str]:
    start = scope[statement.carried]
    operands = [scope[token] for token in statement.reads]
    scope.release([statement.carried], at)
    result = scope.name(statement.writes[0], at, preferred=start)
    operands[statement.reads.index(statement.carried)] = result
    scope.release(statement.reads, at)
    return [
        *[f"{2 * INDENT}{result} = {start}"] * (result != start),
        f"{2 * INDENT}for block in {blocks}:",
        *formatting.broken(f"{result} = ", f"block({', '.join(operands)})", 3),
    ]


def _without_unused(targets: str) -> str:
    return re.sub(r"\(_,(?: _)?\)", "_", targets)


def _joined(
    module: Module, statements: Sequence[Statement], spelt: Mapping[str, str]
) -> list[Statement]:
    """Each statement with those just before it that only it reads, while it stays easy to read."""
    reads = Counter(token for statement in statements for token in statement.reads)
    joined: list[Statement] = []
    for statement in statements:
        while joined and reads[joined[-1].targets] == 1 and _belongs(module, joined[-1], statement):
            code = _inlined(joined[-1], statement.expression)
            if code is None or not _is_readable(module, statement.targets, code, spelt):
                break
            statement = replace(statement, expression=code)
            joined.pop()
        joined.append(statement)
    return joined


def _belongs(module: Module, inner: Statement, outer: Statement) -> bool:
    """Whether the two are one step to a reader: a layer, its padding, and what follows it."""
    if inner.carried or outer.carried or len(formatting.items(outer.expression)) > 1:
        return False
    if outer.expression == inner.targets:
        return True
    if any(_is_large(module, member) for member in outer.members):
        return inner.node is outer.node and inner.node is not None
    changes_shape = bool(_RESHAPING.search(inner.expression))
    if _RESHAPING.search(outer.expression):
        return changes_shape or not inner.members
    if outer.expression.startswith(("F.pad(", "pad_same(")):
        return not (changes_shape or inner.members)
    return not (changes_shape and outer.members)


def _inlined(inner: Statement, outer: str) -> str | None:
    """The outer expression with the inner one in it, or None if that would need brackets."""
    found = re.search(rf"\b{inner.targets}\b", outer)
    if found is None:
        return None
    before, after = outer[: found.start()], outer[found.end() :]
    is_bound = before.endswith(":") or after.startswith(":")
    is_argument = (not before or before.endswith(("(", ", "))) and after[:1] in ("", ")", ",")
    fits = is_argument or formatting.is_atom(inner.expression) or _is_term(inner, before, after)
    return before + inner.expression + after if fits and not is_bound else None


def _is_term(inner: Statement, before: str, after: str) -> bool:
    """Whether this arithmetic keeps its order of evaluation there, as a product does in a sum."""
    symbols = set(formatting.operators(inner.expression))
    is_product = bool(symbols) and symbols <= {"*", "/"}
    if before:
        return is_product and before.endswith((" + ", " - ")) and not after
    is_sum = bool(symbols) and symbols <= {"*", "/", "+", "-"}
    return after.startswith((" * ", " / ") * is_product + (" + ", " - ") * is_sum)


def _is_readable(module: Module, targets: str, code: str, spelt: Mapping[str, str]) -> bool:
    large = sum(_is_large(module, member) for member in MEMBER.findall(code))
    calls = len(_CALL.findall(code)) - code.count("F.pad(")
    line = f"{2 * INDENT}{targets} = {code}"
    length = len(TOKEN.sub(lambda token: spelt.get(token[0], _LONG_NAME), line))
    return large <= 1 and calls <= _MOST_CALLS and length <= formatting.WIDTH


def _is_large(module: Module, token: str) -> bool:
    """Whether it has a kernel, or is of one of the file's own classes."""
    member = module.trace.members[token]
    return member.has_kernel or not (member.tensors or "." in member.constructor.callee)


class _Scope:
    """The variables' names. A name is free again after the last read of its value."""

    def __init__(
        self, statements: Sequence[Statement], hints: Mapping[str, str], given: Mapping[str, str]
    ) -> None:
        self._statements, self._hints, self._given = statements, hints, given
        self._names: dict[str, str] = {}
        self._in_use = set(given.values())
        self._places = {name: ("", rank) for rank, name in enumerate(_PLAIN_NAMES)}
        """The stem of each name that was handed out, and its rank among that stem's."""
        self._freed: dict[str, list[int]] = defaultdict(list)
        self._unused: dict[str, Iterator[int]] = defaultdict(count)
        self._reads: dict[str, list[int]] = {}
        for at, statement in enumerate(statements):
            for token in statement.reads:
                self._reads.setdefault(token, []).append(at)

    def __getitem__(self, token: str) -> str:
        return self._names[token]

    def name(self, token: str, at: int, preferred: str = "") -> str:
        """Name a variable that the statement `at` sets. That of a parameter is -1."""
        if token in self._given:
            name = self._given[token]
        elif token not in self._reads:
            return "_"
        elif preferred in _PLAIN_NAMES and preferred not in self._in_use:
            name = preferred
        else:
            name = self._first_free(self._stem(token, at))
        self._names[token] = name
        self._in_use.add(name)
        return name

    def release(self, tokens: Sequence[str], at: int) -> None:
        """Free the names of those that the statement `at` is the last to read."""
        for token in tokens:
            name = self._names.get(token, "")
            if name in self._places and self._reads[token][-1] == at:
                stem, rank = self._places[name]
                heappush(self._freed[stem], rank)
                self._in_use.remove(name)
                del self._names[token]

    def _first_free(self, stem: str) -> str:
        while True:
            freed = self._freed[stem]
            rank = heappop(freed) if freed else next(self._unused[stem])
            name = _spelling(stem, rank)
            if name not in self._in_use:
                self._places[name] = stem, rank
                return name

    def _stem(self, token: str, at: int) -> str:
        reads = self._reads[token]
        if token in self._hints or at < 0:
            return self._hints.get(token, "")
        is_joined = "torch.cat(" in self._statements[reads[-1]].expression
        if len(set(reads)) == 1:
            return "branch1" if is_joined and reads[0] > at + 1 else ""
        life = reads[-1] - at
        return "skip1" if life > _LONG_LIFE or (is_joined and life > _LONG_LIFE // 2) else ""


def _spelling(stem: str, rank: int) -> str:
    """`mask`, `mask2` and so on. Without a stem, the plain names and then `x2`."""
    if stem:
        return f"{stem.removesuffix('1')}{rank + 1}" if rank else stem
    return _PLAIN_NAMES[rank] if rank < len(_PLAIN_NAMES) else f"x{rank - 1}"
