"""From the text of a recipe to a checked Recipe. A recipe is data: nothing in it is evaluated."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from lightconv.core import limits
from lightconv.core.text import did_you_mean, printable, quote
from lightconv.errors import LimitError, RecipeError
from lightconv.recipes import scope
from lightconv.recipes.fields import Fields
from lightconv.recipes.library import Library
from lightconv.recipes.model import Option, Recipe, Rule
from lightconv.recipes.rule_syntax import RuleParser

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

FORMAT = 1
_HEAD_KEYS = ("format", "extends", "imports", "description", "notes")
_CODE_KEYS = ("computed_tables", "mapper", "model_type")
_SECTIONS = ("options", "tables", "layers", "rule")
_SWITCHES = ("keep_unmatched", "layer_names_first")
_NO_PARENT = Recipe(name="", text="", ancestors=("raw",))
_TYPOGRAPHY = {
    "[\u2018\u2019\u201c\u201d\u201e\u00ab\u00bb]": "curly quotes; retype them as straight ones",
    "[\u00a0\u202f\u3000\u200b\ufeff]": "an invisible or non-breaking space; retype it",
    "[\u2013\u2014\u2212]": "a typographic dash; retype it as a hyphen",
    "\0": "NUL characters, as UTF-16 does; save the file as UTF-8",
}


def parse(text: str, name: str, library: Library, load_parent: Callable[[str], Recipe]) -> Recipe:
    """Check a recipe, and join it with all that it inherits. Raises RecipeError.

    `load_parent` is given an `extends` that names no built-in recipe, and may raise Invalid.
    """
    top = _top_level(text, printable(name))
    parent = _parent(top, library, load_parent)
    inherited = [parent, *_imports(top, library)]

    declared = top.table("options")
    options = {**parent.options, **{key: _option(declared.table(key)) for key in declared}}
    tables = {key: table for source in inherited for key, table in source.tables.items()}
    declared = top.table("tables")
    tables |= {key: _table(declared.table(key)) for key in declared}

    layers = {key: layer for source in inherited for key, layer in source.layers.items()}
    declared = top.table("layers")
    parser = RuleParser(name, tables, {*layers, *declared}, options)
    for key in declared:
        members = declared.tables(key, f"layer {printable(key)}, rule")
        layers[key] = [parser.parse(member, in_layer=True) for member in members]
    _check_nesting(layers, printable(name))
    rules = [parser.parse(member, in_layer=False) for member in top.tables("rule", "rule")]
    rules += parent.rules
    has_torch_rules = _reaches_torch(rules, layers)
    if has_torch_rules:
        options = {**library.recipe("torch").options, **options}
    if (rules or "mapper" in top) and not parent.extends_torch:
        options.setdefault(scope.KEY, scope.OPTION)

    computed_tables = _one_of(top, "computed_tables", library.computed_tables)
    mapper = _one_of(top, "mapper", library.mappers)
    recipe = Recipe(
        name=name,
        text=text,
        parent_texts=(parent.text, *parent.parent_texts) if parent.own_files else (),
        own_files=(name, *parent.own_files),
        ancestors=parent.ancestors,
        description=top.get("description", str) or "",
        notes=top.get("notes", str) or parent.notes,
        options=options,
        tables=tables,
        layers=layers,
        rules=rules,
        computed_tables=(
            library.computed_tables[computed_tables] if computed_tables else parent.computed_tables
        ),
        mapper=library.mappers[mapper] if mapper else parent.mapper,
        model_type=_one_of(top, "model_type", library.model_types) or parent.model_type,
        drops_training_state=parent.drops_training_state,
        extends_torch=parent.extends_torch,
        has_torch_rules=has_torch_rules,
        keeps_unmatched=top.get("keep_unmatched", bool) or False,
        layer_names_first=_switch(top, "layer_names_first", parent.layer_names_first),
    )
    if recipe.layer_names_first and not recipe.knows_layers:
        raise top.error(
            '`layer_names_first` needs `extends = "torch"`, which finds those names.',
            "layer_names_first",
        )
    return recipe


def _top_level(text: str, file: str) -> Fields:
    lines = text.split("\n")
    top = Fields(_load_toml(text, lines, file), lines, file)
    if top.get("format", int) not in (None, FORMAT):
        raise top.error(f"this lightconv reads `format = {FORMAT}` only. Upgrade it.", "format")
    top.allow(*_HEAD_KEYS, *_CODE_KEYS, *_SWITCHES, *_SECTIONS)
    if "format" not in top:
        raise top.error(f"a recipe must begin with `format = {FORMAT}`.")
    return top


def _parent(top: Fields, library: Library, load_parent: Callable[[str], Recipe]) -> Recipe:
    if "extends" not in top:
        return _NO_PARENT
    name = top.need("extends", str)
    return library.recipe(name) if name in library.names else top.parsed("extends", load_parent)


def _imports(top: Fields, library: Library) -> list[Recipe]:
    names = top.items("imports", str)
    for name in names:
        if name not in library.shared:
            raise top.error(_not_one_of(name, library.shared), "imports")
    return [library.recipe(name) for name in names]


def _reaches_torch(rules: Sequence[Rule], layers: Mapping[str, Sequence[Rule]]) -> bool:
    """Whether one of `rules` says `use = "torch"`, or leads to a layer in which one does."""
    while rules:
        if any(rule.uses_torch for rule in rules):
            return True
        used = {rule.use for rule in rules if rule.use is not None}
        rules = [rule for layer in used for rule in layers[layer]]
    return False


def _switch(top: Fields, key: str, inherited: bool) -> bool:
    return top.need(key, bool) if key in top else inherited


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


def _one_of(fields: Fields, key: str, known: Collection[str]) -> str | None:
    value = fields.get(key, str)
    if value is not None and value not in known:
        raise fields.error(_not_one_of(value, known), key)
    return value


def _not_one_of(value: str, known: Collection[str]) -> str:
    return f"{quote(value)} is not one of {', '.join(known)}.{did_you_mean(value, known)}"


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
