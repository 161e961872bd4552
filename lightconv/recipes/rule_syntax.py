"""From one `[[rule]]` table to a checked Rule."""

from __future__ import annotations

import struct
from collections.abc import Collection, Mapping
from functools import partial
from math import prod

from lightconv.core import limits
from lightconv.core.dtypes import BY_NAME, ENCODABLE, encode
from lightconv.core.layout import Shape
from lightconv.core.text import did_you_mean, quote
from lightconv.recipes.fields import Fields
from lightconv.recipes.model import Fill, Option, Rule, Target
from lightconv.recipes.operation_syntax import parse_operations
from lightconv.recipes.pattern import Pattern
from lightconv.recipes.template import Template

_TARGET_KEYS = ("to", "permute", "ops")
_ACTIONS = ("use", "targets", "drop", "refuse")
_CONDITIONS = ("rank", "shape", "if_present", "if_absent", "if_option")
_FORMER_OPTIONS = {"layers": Option(help="")}
"""Stored recipes may ask for these. None can be given, so such a rule never applies."""


class RuleParser:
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


def _target(fields: Fields, match: Pattern) -> Target:
    if "use" not in fields:
        fields.need("to", str)
    name = fields.parsed("to", partial(Template, pattern=match))
    return Target(name, parse_operations(fields, match))


def _shape(fields: Fields) -> Shape | None:
    rank = fields.get("rank", int)
    if rank is None:
        return fields.sizes("shape", least=-1) if "shape" in fields else None
    if "shape" in fields or not 0 <= rank <= limits.RANK.most:
        raise fields.error(f"give `shape`, or a `rank` from 0 to {limits.RANK.most}.", "rank")
    return (-1,) * rank


def _fill(fields: Fields) -> Fill:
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
    return Fill(value=value, dtype=dtype, shape=shape, like=fields.get("like", str))
