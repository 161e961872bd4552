"""`lightconv.diff`: how two sources differ, tensor by tensor."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from math import prod

from lightconv.api import arguments
from lightconv.api.listing import is_readable, select
from lightconv.api.reading import read_source
from lightconv.api.reports import Changed, Diff, NotCompared
from lightconv.core.blob import chunks
from lightconv.core.catalog import Catalog
from lightconv.core.dtypes import STRING, is_integer
from lightconv.core.expression import Expr, Unfit, dequantize, stored
from lightconv.core.folding import natural_key
from lightconv.core.spelling import flag
from lightconv.core.tensor import Span, Tensor
from lightconv.core.text import count, examples, quote
from lightconv.engine.comparison import TensorComparison, Tolerance
from lightconv.engine.job import Budget
from lightconv.engine.schedule import Engine
from lightconv.errors import SourceError
from lightconv.plan.filters import Filter
from lightconv.plan.selection import Quantized
from lightconv.plan.settings import Settings
from lightconv.recipes.mapper import Output
from lightconv.writer.workspace import Workspace

Tensors = Mapping[str, Tensor]

_STRUCTURE = ("_CHECKPOINTABLE_OBJECT_GRAPH", "/OBJECT_CONFIG_JSON")
"""The texts in which TensorFlow describes a model. Equal weights may come with other ones."""


def diff(
    first: arguments.PathLike,
    second: arguments.PathLike,
    *,
    atol: float = 0,
    rtol: float = 0,
    include: arguments.Globs = (),
    exclude: arguments.Globs = (),
    max_memory: int | str | None = None,
    threads: int | None = None,
    progress: Callable[[int, int], object] | None = None,
) -> Diff:
    """Compare the tensors of two sources of any formats, in bounded memory.

    Two values agree if `abs(a - b) <= atol + rtol * abs(b)`, and NaN agrees with NaN. Two dtypes
    are a difference unless a tolerance is given. Quantized integers count as the values that they
    stand for. Differences are returned, not raised, and so is what could not be compared.
    """
    tolerance = Tolerance(
        atol=arguments.tolerance(atol, flag("atol")), rtol=arguments.tolerance(rtol, flag("rtol"))
    )
    budget = Budget.of(*arguments.resources(max_memory, threads))
    filters = Settings().overridden(include=include, exclude=exclude)
    with arguments.system_errors(), Workspace() as workspace:
        catalogs = [read_source(source, workspace.folder)[1] for source in (first, second)]
        for catalog in catalogs:
            catalog.require_data()
        selected, idle_globs = select(catalogs, include, exclude)
        wanted = Filter(filters.include, filters.exclude)
        left = _Side(catalogs[0], selected[0], wanted)
        right = _Side(catalogs[1], selected[1], wanted)
        if not (left.numbers or right.numbers or left.unread or right.unread):
            raise SourceError(
                "there is no numeric tensor to compare. Check the sources and filters."
            )
        partners = _partners(left.numbers, right.numbers)
        pairs = [
            _TensorPair(left.numbers[name], right.numbers[partner], catalogs, tolerance)
            for name, partner in partners.items()
        ]
        jobs = [comparison.job for pair in pairs for comparison in pair.comparisons]
        total = sum(job.expression.nbytes for job in jobs)
        engine = Engine(catalogs, budget, workspace.folder, total=total, progress=progress)
        engine.run(jobs)
        engine.finish()
        texts = _compare_texts(left, right)

    result = _outcome(left, right, pairs, texts)
    notices = [*catalogs[0].notices, *catalogs[1].notices, *idle_globs]
    if others := [value.name for value in result.not_compared if not value.is_weight]:
        notices.append(f"Did not compare what is no weight: {examples(others)}.")
    if moved := [name for name, partner in partners.items() if name != partner]:
        notices.append(
            f"Paired {count(len(moved), 'tensor')} by layer name, since the stored names differ: "
            f"{examples(moved, 1)}."
        )
    return replace(result, notices=list(dict.fromkeys(notices)))


class _Side:
    """What the filters admit of one source, by what can be done with it."""

    def __init__(self, catalog: Catalog, tensors: list[Tensor], wanted: Filter) -> None:
        self.label, self.format = catalog.label, catalog.format
        self.numbers: dict[str, Tensor] = {}
        self.texts: dict[str, Tensor] = {}
        self.unread = {
            name: unread.reason
            for name, unread in catalog.unread.items()
            if wanted.wants(name, unread)
        }
        """Weights whose values cannot be had, with the reason."""
        self.others = {name: catalog.skipped[name] for name in wanted.admitted(catalog.skipped)}
        """All that is no weight, `texts` included, with what it is."""
        for tensor in tensors:
            name, dtype = tensor.name, tensor.dtype
            if is_readable(tensor):
                self.numbers[name] = tensor
            elif dtype.is_numeric:
                self.unread[name] = f"{dtype.name}, whose elements share bytes and are not read"
            else:
                self.others[name] = f"{dtype.name}, not a number"
                if _has_text(tensor) and not name.endswith(_STRUCTURE):
                    self.texts[name] = tensor


def _outcome(
    left: _Side, right: _Side, pairs: list[_TensorPair], texts: Mapping[str, Changed | None]
) -> Diff:
    """Sort every name into its list, once the pairs have been compared."""
    changes = {pair.first.name: pair.change() for pair in pairs} | dict(texts)
    different = [change for name in _in_order(changes) if (change := changes[name])]
    doubts = {
        pair.first.name: pair.doubt for pair in pairs if pair.doubt and not changes[pair.first.name]
    }
    weights = right.unread | left.unread | doubts
    others = right.others | left.others
    not_compared = [
        NotCompared(name=name, reason=weights.get(name) or others[name], is_weight=name in weights)
        for name in _in_order({*weights, *others} - texts.keys())
    ]

    accounted_for = {*weights, *(name for pair in pairs for name in pair.scales)}
    lone_left = left.numbers.keys() - {pair.first.name for pair in pairs}
    lone_right = right.numbers.keys() - {pair.second.name for pair in pairs}
    return Diff(
        first=left.label,
        second=right.label,
        only_in_first=_in_order(lone_left - accounted_for),
        only_in_second=_in_order(lone_right - accounted_for),
        different=different,
        not_compared=not_compared,
        same=len(changes) - len(different) - len(doubts),
        notices=[],
    )


def _has_text(tensor: Tensor) -> bool:
    """Whether it is of strings whose bytes its format gives. Some give no box, or an empty one."""
    payloads = [box.payload for box in tensor.boxes]
    has_bytes = any(not isinstance(payload, Span) or payload.length for payload in payloads)
    return tensor.dtype == STRING and has_bytes


def _compare_texts(left: _Side, right: _Side) -> dict[str, Changed | None]:
    """How each text that both have differs. Each format stores it in its own way."""
    changes: dict[str, Changed | None] = {}
    if left.format != right.format:
        return changes
    for name in left.texts.keys() & right.texts.keys():
        first, second = left.texts[name], right.texts[name]
        is_same = first.shape == second.shape and _digest(first) == _digest(second)
        change = Changed(name=name, reason="other text", largest=None, aliases=first.aliases)
        changes[name] = None if is_same else change
    return changes


def _digest(text: Tensor) -> bytes:
    digest = hashlib.sha256()
    for box in text.boxes:
        payload = box.payload
        for chunk in _bytes_of(payload) if isinstance(payload, Span) else payload():
            digest.update(chunk)
    return digest.digest()


def _bytes_of(span: Span) -> Iterator[bytes]:
    with span.file.open() as handle:
        yield from chunks(handle, span.offset, span.length)


def _in_order(names: Iterable[str]) -> list[str]:
    return sorted(names, key=natural_key)


def _partners(left: Tensors, right: Tensors) -> dict[str, str]:
    """For each name on the left that has a counterpart, the name on the right.

    Training moves a Keras 3 model's keys, so those with no namesake are paired by layer name.
    """
    left_over = _by_layer_name([left[name] for name in left if name not in right])
    right_over = _by_layer_name([right[name] for name in right if name not in left])
    moved = {name: right_over[layer] for layer, name in left_over.items() if layer in right_over}
    return {name: moved.get(name, name) for name in left if name in right or name in moved}


def _by_layer_name(tensors: list[Tensor]) -> dict[str, str]:
    """The stored name for each layer name that only one of `tensors` has."""
    named = [(tensor.aliases[0], tensor.name) for tensor in tensors if tensor.aliases]
    uses = Counter(layer for layer, _ in named)
    return {layer: name for layer, name in named if uses[layer] == 1}


class _TensorPair:
    """Two tensors. Run the jobs of its `comparisons`, and it tells how they differ."""

    def __init__(
        self, first: Tensor, second: Tensor, catalogs: Sequence[Catalog], tolerance: Tolerance
    ) -> None:
        self.first, self.second = first, second
        self._is_exact = tolerance == Tolerance()
        self.doubt = ""
        """Why the two may differ even if no comparison says so."""
        self.scales: dict[str, TensorComparison | None] = {}
        """Where one side keeps scales as tensors, each by its name. None if it does not fit."""
        self._values: TensorComparison | None = None
        self._integers: TensorComparison | None = None
        if first.shape != second.shape:
            return

        as_stored = TensorComparison(stored(first), stored(second), tolerance)
        self._values = as_stored
        if not (_is_scaled(first) or _is_scaled(second)):
            return
        try:
            real_values = TensorComparison(_real_values(first), _real_values(second), tolerance)
        except Unfit as problem:
            schemes = filter(None, [first.quantization, second.quantization])
            if not all(scheme.inputs for scheme in schemes):  # Those are compared as tensors.
                self.doubt = f"its integers agree, but {problem}"
            return
        if _is_bare(first) or _is_bare(second):
            scaled, beside = (second, catalogs[0]) if _is_bare(first) else (first, catalogs[1])
            self.scales = _compare_scales(scaled, beside)
            return
        self._values = real_values
        if self._is_exact and _is_scaled(first) and _is_scaled(second):
            self._integers = as_stored

    @property
    def comparisons(self) -> list[TensorComparison]:
        return list(filter(None, [self._values, self._integers, *self.scales.values()]))

    def change(self) -> Changed | None:
        reasons = list(self._reasons())
        if not reasons:
            return None
        return Changed(
            name=self.first.name,
            reason="; ".join(reasons),
            largest=self._values.largest if self._values else None,
            aliases=self.first.aliases,
        )

    def _reasons(self) -> Iterator[str]:
        first, second, size = self.first, self.second, prod(self.first.shape)
        if first.dtype != second.dtype and self._is_exact:
            yield f"dtype {first.dtype.name} against {second.dtype.name}"
        if self._values is None:
            yield f"shape {list(first.shape)} against {list(second.shape)}"
        elif self._values.differing:
            yield f"{self._values.differing:,} of {size:,} values"
            if self._integers and not self._integers.differing:
                yield "equal integers, with other scales or zero points"
        elif self._integers and self._integers.differing:
            yield f"{self._integers.differing:,} of {size:,} integers, which stand for equal values"
        for name, comparison in self.scales.items():
            if comparison is None or comparison.differing:
                yield f"only one is quantized, and {quote(name)} does not make up for that"


def _is_scaled(tensor: Tensor) -> bool:
    """Whether it holds integers that stand for other values."""
    return tensor.quantization is not None and not tensor.dtype.is_float


def _is_bare(tensor: Tensor) -> bool:
    """Whether it holds integers of which its file says nothing more."""
    return tensor.quantization is None and is_integer(tensor.dtype)


def _real_values(tensor: Tensor) -> Expr:
    """Raises Unfit if it is quantized in a way that cannot be worked out."""
    if tensor.quantization and _is_scaled(tensor):
        return dequantize(stored(tensor), tensor.quantization)
    return stored(tensor)


def _compare_scales(scaled: Tensor, beside: Catalog) -> dict[str, TensorComparison | None]:
    """The scales that a conversion writes for `scaled`, against their namesakes in `beside`."""
    written = Output(scaled.name, stored(scaled), "")
    comparisons: dict[str, TensorComparison | None] = {}
    for scale in Quantized({scaled.name: scaled}, wanted=False).scales([written]):
        namesake = beside.tensors.get(scale.name)
        comparisons[scale.name] = None
        if namesake and is_readable(namesake) and namesake.shape == scale.shape:
            comparisons[scale.name] = TensorComparison(
                scale.expression, stored(namesake), Tolerance()
            )
    return comparisons
