"""From the text of a recipe, and of the files that it extends, to a checked Recipe.

A recipe is data: nothing in it is evaluated.
"""

from __future__ import annotations

import os
import re
import struct
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

from lightconv.core import limits
from lightconv.core.dtypes import BY_NAME, ENCODABLE, encode
from lightconv.core.layout import Shape
from lightconv.core.text import did_you_mean, printable, quote
from lightconv.errors import LimitError, RecipeError
from lightconv.recipes.fields import Fields
from lightconv.recipes.model import SCOPE, Constant, Library, Option, Recipe, Rule, RuleTarget
from lightconv.recipes.operations import parse_operations
from lightconv.recipes.pattern import Invalid, Pattern
from lightconv.recipes.template import Template

_LISTED = " `lightconv recipes` lists the built-in ones."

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

_TARGET_KEYS = ("to", "permute", "ops")
_ACTIONS = ("use", "targets", "drop", "refuse")
_CONDITIONS = ("rank", "shape", "if_present", "if_absent", "if_option")
_FORMER_OPTIONS = {"layers": Option(help="")}
"""Stored recipes may ask for these. None can be given, so such a rule never applies."""


def builtin(text: str, name: str, library: Library) -> Recipe:
    """Parse the text of the built-in recipe `name`."""
    recipe = _parse(text, name, library, _refuse_files(library))
    return replace(
        recipe,
        is_builtin=True,
        own_files=(),
        ancestors=(name, *recipe.ancestors),
        drops_training_state=recipe.drops_training_state or name == "weights",
        extends_torch=recipe.extends_torch or name == "torch",
    )


def load(given: str | os.PathLike[str], library: Library) -> Recipe:
    """A built-in name wins over a file of the same name, which can be given as `./name`."""
    if isinstance(given, str) and given in library.names:
        return library.recipe(given)
    name = os.fspath(given)
    if not _is_file(name):
        raise RecipeError(f"there is no recipe or recipe file {quote(name)}.{_hint(name, library)}")
    return _load_file(name, library, children=())


def from_texts(texts: Sequence[str], name: str, library: Library) -> Recipe:
    """Rebuild a recipe from its `texts`, with no file: each extends the one after it."""
    limits.RECIPE_DEPTH.check(len(texts), name)

    def parse(generation: int) -> Recipe:
        label = f"{name} (parent {generation})" if generation else name
        if generation == len(texts) - 1:
            return _parse(texts[generation], label, library, _refuse_files(library))
        return _parse(texts[generation], label, library, lambda _: parse(generation + 1))

    return parse(0)


def _load_file(path: str, library: Library, children: Sequence[str]) -> Recipe:
    """`children` are the files on the way here, each of which extends the next."""
    chain = [*children, path]

    def load_parent(written: str) -> Recipe:
        home = os.path.realpath(path) if os.path.islink(path) else path
        parent = os.path.join(os.path.dirname(home), written)
        if not _is_file(parent):
            hint = did_you_mean(written, library.names) or _hint(parent, library)
            raise Invalid(f"there is no recipe or recipe file {quote(parent)} to extend.{hint}")
        if any(os.path.samefile(parent, child) for child in chain):
            cycle = " extends ".join(map(quote, [*chain, parent]))
            raise Invalid(f"`extends` goes round in a cycle: {cycle}.")
        if len(chain) >= limits.RECIPE_DEPTH.most:
            raise Invalid(f"`extends` passes the limit of {limits.RECIPE_DEPTH.most} files.")
        return _load_file(parent, library, chain)

    name = os.path.join(".", path) if path in library.names else path
    return _parse(_read(path), name, library, load_parent)


def _refuse_files(library: Library) -> Callable[[str], Recipe]:
    def refuse(written: str) -> Recipe:
        hint = did_you_mean(written, library.names) or _LISTED
        raise Invalid(f"there is no recipe {quote(written)} to extend.{hint}")

    return refuse


def _is_file(path: str) -> bool:
    """A pipe counts, as in a shell's `<(...)`."""
    return os.path.exists(path) and not os.path.isdir(path)


def _hint(path: str, library: Library) -> str:
    if path.lower().endswith(".toml"):
        return did_you_mean(path, map(str, Path(path).parent.glob("*.toml"))) or _LISTED
    return did_you_mean(path, library.names) or _LISTED


def _read(path: str) -> str:
    try:
        with open(path, encoding="utf-8-sig") as file:
            return file.read(limits.RECIPE_SIZE.most + 1)
    except UnicodeDecodeError as error:
        line = Path(path).read_text("utf-8", "replace").partition("\ufffd")[0].count("\n") + 1
        raise RecipeError(
            f"{printable(path)}, line {line}: the text is not UTF-8. Save the file as UTF-8."
        ) from error
    except OSError as error:
        raise RecipeError(f"cannot read {printable(path)}: {error.strerror}.") from error


def _parse(text: str, name: str, library: Library, load_parent: Callable[[str], Recipe]) -> Recipe:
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
    parser = _RuleParser(name, tables, {*layers, *declared}, options)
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
        options.setdefault("scope", SCOPE)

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


class _RuleParser:
    """Parses the rules of one recipe, which may refer to these tables, layers and options."""

    def __init__(
        self,
        recipe_name: str,
        tables: Collection[str],
        layers: Collection[str],
        options: Mapping[str, Option],
    ) -> None:
        self._recipe_name = recipe_name
        self._pattern = partial(Pattern, table_names=tables)
        self._layers, self._options = layers, options

    def parse(self, fields: Fields, *, in_layer: bool) -> Rule:
        fields.allow("match", *_TARGET_KEYS, *_ACTIONS, *_CONDITIONS, "fill", "required", "doubt")
        _check_combination(fields)
        match, use = fields.parsed("match", self._pattern), fields.get("use", str)
        # A layer of the recipe's own may be called `torch`.
        uses_torch = use == "torch" and use not in self._layers
        if use is not None and use not in self._layers and not uses_torch:
            hint = did_you_mean(use, [*self._layers, "torch"])
            raise fields.error(f"there is no layer {quote(use)}.{hint}", "use")
        if "targets" in fields:
            targets = [
                _target(item.allow(*_TARGET_KEYS), match) for item in fields.tables("targets")
            ]
        else:
            targets = [] if "drop" in fields or "refuse" in fields else [_target(fields, match)]
        required = fields.get("required", bool)
        return Rule(
            recipe_name=self._recipe_name,
            where=fields.where(),
            match=match,
            targets=targets,
            use=None if uses_torch else use,
            uses_torch=uses_torch,
            drop=fields.get("drop", str),
            refuse=fields.get("refuse", str),
            fill=_fill(fields.table("fill")) if "fill" in fields else None,
            shape=_shape(fields),
            required=bool(targets) and (in_layer if required is None else required),
            if_present=self._condition(fields, "if_present"),
            if_absent=self._condition(fields, "if_absent"),
            if_option=self._option_values(fields.table("if_option")),
            doubt=fields.get("doubt", str),
        )

    def _condition(self, fields: Fields, key: str) -> Pattern | None:
        return fields.parsed(key, self._pattern) if key in fields else None

    def _option_values(self, fields: Fields) -> dict[str, str]:
        options = {**_FORMER_OPTIONS, **self._options}
        values = {key: fields.need(key, str) for key in fields.allow(*options)}
        for key, value in values.items():
            if (choices := options[key].choices) and value not in choices:
                raise fields.error(f"{quote(value)} is not a choice of {quote(key)}.", key)
        return values


def _check_combination(fields: Fields) -> None:
    actions = [key for key in _ACTIONS if key in fields]
    shaping = [key for key in (*_TARGET_KEYS, "fill") if key in fields]
    clash = actions + [key for key in shaping if (key, actions) != ("to", ["use"])]
    if actions and len(clash) > 1:
        raise fields.error(f"`{clash[0]}` and `{clash[1]}` cannot stand in one rule.", clash[1])
    if not actions and "to" not in fields:
        raise fields.error("a rule needs `to`, `targets`, `use`, `drop` or `refuse`.")
    if "match" not in fields and "use" not in fields and "fill" not in fields:
        raise fields.error("the key 'match' is missing.")
    for key in ("drop", "refuse", "doubt"):
        if key in fields and not fields.get(key, str):
            raise fields.error(f"`{key}` needs a reason, which the user is shown.", key)
    if "targets" in fields and not fields.get("targets", list):
        raise fields.error("`targets` is empty. To write nothing, use `drop`.", "targets")


def _target(fields: Fields, match: Pattern) -> RuleTarget:
    if "use" not in fields:
        fields.need("to", str)
    name = fields.parsed("to", partial(Template, pattern=match))
    return RuleTarget(name, parse_operations(fields, match))


def _shape(fields: Fields) -> Shape | None:
    rank = fields.get("rank", int)
    if rank is None:
        return fields.sizes("shape", least=-1) if "shape" in fields else None
    if "shape" in fields or not 0 <= rank <= limits.RANK.most:
        raise fields.error(f"give `shape`, or a `rank` from 0 to {limits.RANK.most}.", "rank")
    return (-1,) * rank


def _fill(fields: Fields) -> Constant:
    fields.allow("value", "like", "shape", "dtype")
    name, value = fields.get("dtype", str) or "float32", fields.need("value", float)
    if name not in ENCODABLE:
        raise fields.error(f"`dtype` must be one of {', '.join(ENCODABLE)}.", "dtype")
    if ("like" in fields) == ("shape" in fields):
        raise fields.error("`fill` needs either `like` or `shape`.")
    dtype = BY_NAME[name]
    shape = fields.sizes("shape", least=0) if "shape" in fields else None
    limits.FILL.check(prod(shape or ()) * dtype.size, fields.where())
    try:
        encode(value, dtype)
    except (OverflowError, struct.error):
        raise fields.error(f"{name} cannot hold that `value`.", "value") from None
    return Constant(value=value, dtype=dtype, shape=shape, like=fields.get("like", str))
