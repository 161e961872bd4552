"""Finding the blocks that a network repeats, and making each a class and a run of them a loop.

The statements are cut into pieces wherever the fewest variables are live, as between two residual
blocks. A block is one piece or several, and a large piece is searched in the same way.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, groupby, pairwise, takewhile
from typing import NamedTuple

from lightconv.porting import names
from lightconv.porting.classes import Definition, Flow, Module, Place, Run, call_of, replaced
from lightconv.torch.code import Constructor, Statement

_LONGEST_PERIOD = 16
_DEEPEST = 6
_FEWEST_LAYERS = 3
"""In a block that is not repeated at once. Fewer would be shorter inline."""
_LONGEST_TAIL = 3
_CLASS_NAMES = {
    "Attention(": "TransformerBlock",
    " + ": "ResidualBlock",
    "torch.cat(": "BranchedBlock",
    "Conv": "ConvBlock",
}
"""By the first of these that a block's code has."""


class _Piece(NamedTuple):
    start: int
    stop: int
    kind: int
    """The same for pieces with one signature."""
    layers: int
    """How many of its members have weights."""
    has_kernel: bool


Span = tuple[int, int]
Rows = Sequence[Sequence[_Piece]]


def fold_repeats(module: Module, definition: Definition) -> None:
    flow = Flow(module, definition)
    by_signature: dict[Hashable, list[Run]] = defaultdict(list)
    for span in sorted(_Search(module, definition, flow).blocks()):
        run = flow.run(*span)
        if flow.own_their_members([run]):
            by_signature[run.signature].append(run)
    calls: list[tuple[int, int, Statement]] = []
    for runs in by_signature.values():
        if len(runs) > 1:
            calls += _as_class(module, definition, flow, runs)
    definition.statements = replaced(definition.statements, calls)


class _Search:
    def __init__(self, module: Module, definition: Definition, flow: Flow) -> None:
        self._module, self._flow = module, flow
        self._kinds: dict[Hashable, int] = {}
        self._found: list[Span] = []
        self._known: set[tuple[int, ...]] = set()
        """The kinds of the pieces of each block that was found."""
        statements = definition.statements
        born = dict.fromkeys(definition.inputs, -1)
        born |= {name: at for at, statement in enumerate(statements) for name in statement.writes}
        changes = [0] * (len(statements) + 2)
        for name, last in flow.last_reads.items():
            if not flow.is_auxiliary(name):
                changes[born[name] + 1] += 1
                changes[last + 1] -= 1
        self._live = list(accumulate(changes))
        """How many variables are live before each statement."""

    def blocks(self) -> list[Span]:
        """Spans of statements that do not overlap, and that may be repeats."""
        regions = [(0, len(self._flow.statements))]
        for _ in range(_DEEPEST):
            rows: Rows = [self._pieces(*region) for region in regions]
            for period in range(1, _LONGEST_PERIOD + 1):
                rows = self._take(rows, [_tandem(row, period) for row in rows])
            rows = self._take(rows, [_like(row, self._known) for row in rows])
            rows = self._take(rows, _lone(rows))
            left = [piece for row in rows for piece in row if piece.layers >= 2 * _FEWEST_LAYERS]
            regions = [(piece.start, piece.stop) for piece in left]
        return self._found

    def _take(self, rows: Rows, blocks: Sequence[Iterable[Span]]) -> Rows:
        """Note each row's blocks, given by their pieces' places. Returns what lies between them."""
        left = []
        for row, spans in zip(rows, blocks, strict=True):
            done = 0
            for first, end in list(spans):
                self._found.append((row[first].start, row[end - 1].stop))
                self._known.add(tuple(piece.kind for piece in row[first:end]))
                left.append(row[done:first])
                done = end
            left.append(row[done:])
        return [row for row in left if row]

    def _pieces(self, start: int, stop: int) -> list[_Piece]:
        statements = self._flow.statements
        between_layers = [
            at
            for at in range(start + 1, stop)
            if statements[at].node is None or statements[at].node is not statements[at - 1].node
        ]
        fewest = min((self._live[at] for at in between_layers), default=0)
        cuts = [at for at in between_layers if self._live[at] == fewest]
        return [self._piece(*span) for span in pairwise([start, *cuts, stop])]

    def _piece(self, start: int, stop: int) -> _Piece:
        run = self._flow.run(start, stop)
        members = [self._module.trace.members[member] for member in run.members]
        kind = self._kinds.setdefault(run.signature, len(self._kinds))
        layers = sum(bool(member.tensors) for member in members)
        return _Piece(start, stop, kind, layers, any(member.has_kernel for member in members))


def _tandem(row: Sequence[_Piece], period: int) -> Iterator[Span]:
    """Blocks of so many pieces that follow each other, by their places in the row."""
    matches = (one.kind == other.kind for one, other in zip(row, row[period:], strict=False))
    free = 0
    for is_match, group in groupby(enumerate(matches), key=lambda pair: pair[1]):
        places = [at for at, _ in group]
        first, end = max(places[0], free), places[-1] + 1 + period
        # A block begins with a kernel, and not with the activation after one.
        start = next((at for at in range(first, end) if row[at].has_kernel), end)
        count = (end - start) // period
        if is_match and (end - first) // period > count:
            start, count = first, (end - first) // period
        layers = sum(piece.layers for piece in row[start : start + period])
        if is_match and layers > 1 and (count - 1) * layers >= 4 and count * layers >= 6:
            free = start + count * period
            yield from pairwise(range(start, free + 1, period))


def _like(row: Sequence[_Piece], known: set[tuple[int, ...]]) -> Iterator[Span]:
    """Further blocks of the kinds that were found."""
    kinds = tuple(piece.kind for piece in row)
    lengths = sorted(set(map(len, known)), reverse=True)
    at = 0
    while at < len(row):
        length = next((size for size in lengths if kinds[at : at + size] in known), 0)
        length = min(length, len(row) - at)
        if length:
            yield at, at + length
        at += length or 1


def _lone(rows: Rows) -> list[list[Span]]:
    """Large pieces that occur more than once, each with the small ones that always follow it."""
    places = defaultdict(list)
    for number, row in enumerate(rows):
        for at, piece in enumerate(row):
            if piece.layers >= _FEWEST_LAYERS:
                places[piece.kind].append((number, at))
    found: list[list[Span]] = [[] for _ in rows]
    for alike in filter(lambda alike: len(alike) > 1, places.values()):
        tails = [rows[number][at + 1 : at + 1 + _LONGEST_TAIL] for number, at in alike]
        length = 1 + len(list(takewhile(_is_tail, zip(*tails, strict=False))))
        for number, at in alike:
            found[number].append((at, at + length))
    return [sorted(spans) for spans in found]


def _is_tail(followers: Sequence[_Piece]) -> bool:
    is_small = not followers[0].has_kernel and followers[0].layers < _FEWEST_LAYERS
    return is_small and len({piece.kind for piece in followers}) == 1


def _as_class(
    module: Module, definition: Definition, flow: Flow, runs: list[Run]
) -> Iterator[tuple[int, int, Statement]]:
    """Make a class of the runs, and yield what replaces their statements."""
    members = module.trace.members
    layer_names = [[members[member].name for member in run.members] for run in runs]
    labels, leaves = names.labels_and_leaves(layer_names)
    code = [statement.expression for statement in flow.statements[runs[0].start : runs[0].stop]]
    text = " ".join([*code, *(str(members[member].constructor) for member in runs[0].members)])
    instances = module.outline(
        definition,
        runs,
        name=next((name for sign, name in _CLASS_NAMES.items() if sign in text), "Block"),
        description=f"The source has {len(runs)} blocks of this form.",
        labels=[_spelt(label) for label in labels],
        leaves=leaves,
    )
    if instances is None:
        return
    for chain in _chains(flow, runs):
        listed = [instances[at] for at in chain]
        first, last = runs[chain[0]], runs[chain[-1]]
        member, call = listed[0], call_of(listed[0], first)
        if len(chain) > 1:
            member = _listed(module, listed, [labels[at] for at in chain])
            carried = first.inputs[runs[chain[1]].inputs.index(first.outputs[0])]
            call = replace(call_of(member, first._replace(outputs=last.outputs)), carried=carried)
        if not labels[0]:
            ends = layer_names[chain[0]][0], layer_names[chain[-1]][-1]
            module.comments[member] = " to ".join(
                names.attributes().give(end, "layer") for end in ends
            )
        yield first.start, last.stop, call


def _spelt(label: Sequence[str]) -> str:
    return "_".join(label if label and label[0][0].isalpha() else ["block", *label])


def _chains(flow: Flow, runs: Sequence[Run]) -> Iterator[list[int]]:
    """The runs by their places, in groups of which each can be one loop."""
    chain = [0]
    carried = None
    for at, (before, run) in enumerate(pairwise(runs), start=1):
        pairs = list(enumerate(zip(before.inputs, run.inputs, strict=True)))
        changed = [place for place, (old, new) in pairs if old != new]
        follows = before.stop == run.start and [run.inputs[at] for at in changed] == before.outputs
        is_only_reader = all(flow.last_reads[name] < run.stop for name in before.outputs)
        if follows and is_only_reader and len(changed) == 1 and carried in (None, changed):
            chain.append(at)
            carried = changed
        else:
            yield chain
            chain, carried = [at], None
    yield chain


def _listed(module: Module, instances: list[str], labels: list[list[str]]) -> str:
    """A member that holds these, by their labels if they have any."""
    agreed = takewhile(lambda words: len(set(words)) == 1, zip(*labels, strict=True))
    shared = [words[0] for words in agreed]
    while shared and not all(label[len(shared)][0].isalpha() for label in labels):
        shared.pop()
    kind = "nn.ModuleDict" if labels[0] else "nn.ModuleList"
    holder = module.add("_".join(shared) or "blocks", Constructor(kind))
    module.lists[holder] = instances
    for instance, label in zip(instances, labels, strict=True):
        module.trace.members[instance].name = _spelt(label[len(shared) :])
        module.places[instance] = Place(holder, instance)
    return holder
