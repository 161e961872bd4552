"""From the text of a recipe to a checked Recipe. A recipe is data: nothing in it is evaluated."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from lightconv.core import limits
from lightconv.core.text import did_you_mean, printable, quote
from lightconv.errors import LimitError, RecipeError
from lightconv.families.computed import COMPUTED_TABLES
from lightconv.recipes import scope
from lightconv.recipes.fields import Fields
from lightconv.recipes.model import Option, Recipe, Rule
from lightconv.recipes.pattern import Invalid
from lightconv.recipes.rule_syntax import RuleParser

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

FORMAT = 1
MODEL_TYPES = ("albert", "bert", "gpt2", "t5")
_HEAD_KEYS = ("format", "extends", "description", "notes", "computed_tables", "model_type")
_SWITCHES = ("keep_unmatched", "layer_names_first")
_NO_PARENT = Recipe(name="", text="", ancestors=("raw",))
_TYPOGRAPHY = {
    "[\u2018\u2019\u201c\u201d\u201e\u00ab\u00bb]": "curly quotes; retype them as straight ones",
    "[\u00a0\u202f\u3000\u200b\ufeff]": "an invisible or non-breaking space; retype it",
    "[\u2013\u2014\u2212]": "a typographic dash; retype it as a hyphen",
    "\0": "NUL characters, as UTF-16 does; save the file as UTF-8",
}


def parse(text: str, name: str, parent_named: Callable[[str], Recipe]) -> Recipe:
    """`parent_named` raises Invalid for a name that it does not know."""
    lines, file = text.split("\n"), printable(name)
    top = Fields(_load_toml(text, lines, file), lines, file)
    if top.get("format", int) not in (None, FORMAT):
        raise top.error(f"this lightconv reads `format = {FORMAT}` only. Upgrade it.", "format")
    top.allow(*_HEAD_KEYS, *_SWITCHES, "options", "tables", "layers", "rule")
    if "format" not in top:
        raise top.error(f"a recipe must begin with `format = {FORMAT}`.")
    parent = top.parsed("extends", parent_named) if "extends" in top else _NO_PARENT

    declared = top.table("options")
    options = {**parent.options, **{key: _option(declared.table(key)) for key in declared}}
    declared = top.table("tables")
    tables = {**parent.tables, **{key: _table(declared.table(key)) for key in declared}}
    declared = top.table("layers")
    parser = RuleParser(name, tables, {*parent.layers, *declared}, options)
    layers = dict(parent.layers)
    for key in declared:
        members = declared.tables(key, f"layer {printable(key)}, rule")
        layers[key] = [parser.parse(member, in_layer=True) for member in members]
    _check_nesting(layers, file)
    rules = [parser.parse(member, in_layer=False) for member in top.tables("rule", "rule")]
    all_rules = [*rules, *parent.rules]
    uses_torch = "torch" in parent.ancestors
    if all_rules and not uses_torch:
        options.setdefault(scope.KEY, scope.OPTION)
    layer_names_first = top.get("layer_names_first", bool) or False
    if layer_names_first and not uses_torch:
        raise top.error(
            '`layer_names_first` needs `extends = "torch"`, which finds those names.',
            "layer_names_first",
        )
    computed_tables = _one_of(top, "computed_tables", list(COMPUTED_TABLES))
    return Recipe(
        name=name,
        text=text,
        ancestors=parent.ancestors,
        description=top.get("description", str) or "",
        notes=top.get("notes", str) or parent.notes,
        options=options,
        tables=tables,
        layers=layers,
        rules=all_rules,
        own_rules=len(rules),
        computed_tables=computed_tables or parent.computed_tables,
        model_type=_one_of(top, "model_type", MODEL_TYPES) or parent.model_type,
        keeps_unmatched=top.get("keep_unmatched", bool) or False,
        layer_names_first=layer_names_first,
    )


def _load_toml(text: str, lines: Sequence[str], file: str) -> dict[str, Any]:
    limits.RECIPE_SIZE.check(len(text), file)
    longest = max(range(len(lines)), key=lambda number: len(lines[number]))
    limits.RECIPE_LINE.check(len(lines[longest]), f"{file}, line {longest + 1}")
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise LimitError(f"{file}: its lists or tables are nested too deeply.") from None
    except ValueError as error:
        place = re.search(r"at line (\d+)", str(error))
        number = int(place[1]) if place else len(lines)
        found = [why for marks, why in _TYPOGRAPHY.items() if re.search(marks, lines[number - 1])]
        cause = f"the line has {found[0]}" if found else f"not valid TOML: {printable(error)}"
        raise RecipeError(f"{file}, line {number}: {cause}.") from None


def _one_of(fields: Fields, key: str, known: Sequence[str]) -> str | None:
    def check(value: str) -> str:
        if value not in known:
            raise Invalid(
                f"{quote(value)} is not one of {', '.join(known)}.{did_you_mean(value, known)}"
            )
        return value

    return fields.parsed(key, check) if key in fields else None


def _option(fields: Fields) -> Option:
    fields.allow("help", "default", "choices", "many")
    return Option(
        help=fields.get("help", str) or "",
        default=fields.get("default", str),
        choices=fields.items("choices", str),
        many=fields.get("many", bool) or False,
    )


def _table(fields: Fields) -> dict[str, str]:
    return {key: fields.need(key, str) for key in fields}


def _check_nesting(layers: Mapping[str, Sequence[Rule]], file: str) -> None:
    """Peel off the layers that use no other. A layer that uses itself is never peeled."""
    left = {name: {rule.use for rule in rules if rule.use} for name, rules in layers.items()}
    for _ in range(limits.RECIPE_DEPTH.most):
        left = {name: uses for name, uses in left.items() if not uses.isdisjoint(left)}
    if left:
        raise RecipeError(
            f"{file}: the layer {quote(next(iter(left)))} leads back to itself, or nests past "
            f"the limit of {limits.RECIPE_DEPTH.most}."
        )
