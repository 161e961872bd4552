"""Read the family manifests, whose format is described in tests/families/README.md.

Nothing here imports lightconv: the expected tensors come from the manifest and NumPy alone.
"""

import hashlib
import itertools
import json
import math
import re
import sys
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from support import formats

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

FOLDER = Path(__file__).parents[1] / "families" / "manifests"

_SHAPE = r"\[[\d,]*\]"
_TENSOR_ROW = re.compile(
    rf"(?P<source>\S+) (?P<shape>{_SHAPE}) -> (?P<target>\S+) (?P<target_shape>{_SHAPE})"
    rf"(?: axes (?P<axes>{_SHAPE}))?(?: skip (?P<skip>\d+))?"
    rf"(?: take (?P<take>{_SHAPE}))?"
)
_DROPPED_ROW = re.compile(rf"(?P<source>\S+) (?P<shape>{_SHAPE}) dropped")
_SPLIT_ROW = re.compile(rf"(?P<source>\S+) (?P<shape>{_SHAPE}) split -> (?P<target>\S+)")
_CONSTANT_ROW = re.compile(
    rf"(?P<value>ones|zeros) -> (?P<target>\S+) (?P<target_shape>{_SHAPE})(?: (?P<dtype>\w+))?"
)
_BLOCK_ROW = re.compile(r"(?:(?P<source>\S+) )??(?:-> (?P<target>\S+) )?@(?P<block>\w+)")
_RANGE = re.compile(r"(?P<stem>.*?)(?P<first>\d+)\.\.(?P=stem)(?P<last>\d+)")


@dataclass(frozen=True)
class Row:
    """One tensor. A dropped one has no target, and a constant has no source."""

    source: str | None = None
    shape: tuple[int, ...] = ()
    target: str | None = None
    target_shape: tuple[int, ...] = ()
    axes: tuple[int, ...] | None = None
    skip: int = 0
    take: tuple[int, ...] | None = None
    part: int | None = None
    constant: float = 1
    constant_dtype: str = "float32"

    def converted(self, array):
        """Return the target's values, given those of the source."""
        if self.part is not None:
            return array[self.part]
        if self.axes:
            array = array.transpose(self.axes)
        if self.take:
            array = array[list(self.take)]
        return array[self.skip :].reshape(self.target_shape)


@dataclass(frozen=True)
class Case:
    """One model: what its checkpoint holds, and what converting it must give."""

    recipe: str
    format: str
    settings: dict
    rows: tuple[Row, ...]
    digest: str

    def weight_shapes(self):
        """Return {name: shape} of the source tensors that are not dropped."""
        return {row.source: row.shape for row in self.rows if row.source and row.target}

    def sources(self):
        return {row.source: values_for(row.source, row.shape) for row in self.rows if row.source}

    def targets(self):
        sources = self.sources()
        targets = {}
        for row in self.rows:
            if row.source is None:
                targets[row.target] = np.full(row.target_shape, row.constant, row.constant_dtype)
            elif row.target:
                targets[row.target] = row.converted(sources[row.source])
        return targets

    def write(self, path, tensors=None):
        """Write the source, or `tensors` in its format, and return the path to convert."""
        return formats.WRITERS[self.format](path, self.sources() if tensors is None else tensors)


@cache
def cases():
    """Return every case of every manifest, by "file/case"."""
    found = {}
    for path in sorted(FOLDER.glob("*.toml")):
        manifest = tomllib.loads(path.read_text("utf-8"))
        if not manifest.get("answers"):
            raise ValueError(f"{path.name} does not say where its answers came from")
        for name, table in manifest["cases"].items():
            blocks = manifest.get("blocks", {}) | table.get("blocks", {})
            found[f"{path.stem}/{name}"] = _case(manifest | table, blocks)
    return found


def values_for(name, shape):
    """Return float32 values that depend only on the name, and not on NumPy's version."""
    stream = hashlib.shake_128(name.encode()).digest(4 * math.prod(shape))
    integers = np.frombuffer(stream, "<u4") >> 8  # A float32 holds 24 bits exactly.
    return (integers / 2**24).astype("float32").reshape(shape)


def digest(tensors):
    """Return a short hash of all names, shapes and values."""
    hashed = hashlib.sha256()
    for name, array in sorted(tensors.items()):
        hashed.update(f"{name} {list(array.shape)}".encode())
        hashed.update(array.astype("<f4").tobytes())
    return hashed.hexdigest()[:16]


def differences(found, expected):
    """Return a line for each tensor that is missing, unexpected or wrong."""
    lines = [f"{name}: missing" for name in expected if name not in found]
    lines += [f"{name}: unexpected" for name in found if name not in expected]
    owners = {array.tobytes(): name for name, array in expected.items()}
    for name in expected.keys() & found.keys():
        array, wanted = found[name], expected[name]
        if array.dtype != wanted.dtype:
            lines.append(f"{name}: is {array.dtype}, not {wanted.dtype}")
        elif array.shape != wanted.shape:
            lines.append(f"{name}: has shape {list(array.shape)}, not {list(wanted.shape)}")
        elif not np.array_equal(array, wanted):
            owner = owners.get(array.tobytes())
            lines.append(f"{name}: has the values of {owner}" if owner else f"{name}: wrong values")
    return sorted(lines)


def _case(table, blocks):
    rows = _rows(table["rows"], blocks)
    rows = [_scoped(row, suffix=table.get("suffix", "")) for row in rows]
    return Case(
        recipe=table["recipe"],
        format=table.get("format", "bundle"),
        settings=table.get("settings", {}),
        rows=tuple(rows),
        digest=table.get("digest", ""),
    )


def _rows(text, blocks):
    """Return the rows that a block's text stands for, with braces and inner blocks unfolded."""
    rows = []
    for line in text.splitlines():
        line = " ".join(line.partition("#")[0].split())
        if line:
            rows += _line_rows(line, blocks)
    return rows


def _line_rows(line, blocks):
    if match := _BLOCK_ROW.fullmatch(line):
        inner = _rows(blocks[match["block"]], blocks)
        return [
            _scoped(row, source=source, target=target)
            for source, target in _pairs(match["source"] or "", match["target"] or "")
            for row in inner
        ]
    if match := _TENSOR_ROW.fullmatch(line):
        layout = Row(
            shape=_numbers(match["shape"]),
            target_shape=_numbers(match["target_shape"]),
            axes=_numbers(match["axes"]) if match["axes"] else None,
            skip=int(match["skip"] or 0),
            take=_numbers(match["take"]) if match["take"] else None,
        )
        pairs = _pairs(match["source"], match["target"])
        return [replace(layout, source=source, target=target) for source, target in pairs]
    if match := _DROPPED_ROW.fullmatch(line):
        shape = _numbers(match["shape"])
        return [Row(source=name, shape=shape) for name in _unfolded(match["source"])]
    if match := _SPLIT_ROW.fullmatch(line):
        whole = Row(source=match["source"], shape=_numbers(match["shape"]))
        return [
            replace(whole, target=name, target_shape=whole.shape[1:], part=part)
            for part, name in enumerate(_unfolded(match["target"]))
        ]
    if match := _CONSTANT_ROW.fullmatch(line):
        filled = Row(
            target_shape=_numbers(match["target_shape"]),
            constant=match["value"] == "ones",
            constant_dtype=match["dtype"] or "float32",
        )
        return [replace(filled, target=name) for name in _unfolded(match["target"])]
    raise ValueError(f"not a manifest row: {line}")


def _scoped(row, *, source="", target="", suffix=""):
    return replace(
        row,
        source=row.source and source + row.source + suffix,
        target=row.target and target + row.target,
    )


def _pairs(source, target):
    sources, targets = _unfolded(source), _unfolded(target)
    if len(sources) != len(targets):
        raise ValueError(f"{source} gives {len(sources)} names, but {target} gives {len(targets)}")
    return zip(sources, targets, strict=True)


def _unfolded(name):
    """Expand braces: `a{x,1..2}` gives ax, a1 and a2. The last braces vary fastest."""
    pieces = re.split(r"\{(.*?)\}", name)  # Literal text and lists alternate.
    choices = [_items(piece) if index % 2 else [piece] for index, piece in enumerate(pieces)]
    return ["".join(parts) for parts in itertools.product(*choices)]


def _items(listing):
    items = []
    for item in listing.split(","):
        if match := _RANGE.fullmatch(item):
            numbers = range(int(match["first"]), int(match["last"]) + 1)
            items += [f"{match['stem']}{number}" for number in numbers]
        else:
            items.append(item)
    return items


def _numbers(text):
    return tuple(json.loads(text))
