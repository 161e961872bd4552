"""What a recipe is, and how its options are resolved."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from lightconv.core.dtypes import DType
from lightconv.core.layout import Shape
from lightconv.core.spelling import option
from lightconv.core.text import did_you_mean, examples, printable, quote
from lightconv.errors import PlanError, RecipeError
from lightconv.recipes.mapper import Mapper, Options, Weights, single
from lightconv.recipes.operations import Operation
from lightconv.recipes.pattern import Pattern, Tables
from lightconv.recipes.template import Template

TableMaker = Callable[[Collection[str], Options], Tables]
"""Built-in code that works out tables from a checkpoint's names and the options."""


@dataclass(frozen=True)
class RuleTarget:
    """A name to write a tensor under, and the operations on the way."""

    name: Template
    operations: Sequence[Operation]


@dataclass(frozen=True, kw_only=True)
class Constant:
    """A rule's `fill`: it stands in when no source matches. The sibling `like` lends its shape."""

    value: float
    dtype: DType
    shape: Shape | None
    like: str | None


@dataclass(frozen=True, kw_only=True, eq=False)
class Rule:
    """One checked rule. It equals only itself, since its place in the recipe is part of it."""

    recipe_name: str
    where: str
    """The file, rule and line, for messages."""
    match: Pattern
    targets: Sequence[RuleTarget]
    use: str | None
    """A layer whose rules match the rest of the name. The one target is then a prefix."""
    uses_torch: bool
    """`torch` converts the layers below the start of the name. The one target is their prefix."""
    drop: str | None
    refuse: str | None
    fill: Constant | None
    shape: Shape | None
    """The rule applies only to this shape, in which -1 is any size."""
    required: bool
    if_present: Pattern | None
    if_absent: Pattern | None
    if_option: Mapping[str, str]
    doubt: str | None
    """Why the rule may be wrong. A recipe is refused while such a rule takes effect."""

    @cached_property
    def only_fills(self) -> bool:
        """Whether it has no source, and so does not take a tensor that is named as its scope."""
        return self.fill is not None and not self.match.text

    @cached_property
    def matches_start(self) -> bool:
        """Whether its pattern covers only the start of a name, and hands on the rest."""
        return self.use is not None or self.uses_torch


@dataclass(frozen=True, kw_only=True)
class Option:
    """A setting that the user can give a recipe."""

    help: str
    default: str | None = None
    choices: Sequence[str] = ()
    many: bool = False
    """Takes several values, separated by commas."""

    def values(self, key: str, text: str) -> list[str]:
        """What `text` gives this option, which is called `key`. Raises RecipeError."""
        values = [part.strip() for part in text.split(",") if part.strip()] if self.many else [text]
        choices = {choice.casefold(): choice for choice in self.choices}
        for value in values:
            if choices and value.casefold() not in choices:
                raise RecipeError(
                    f"the option {quote(key)} takes {printable(', '.join(self.choices))}, "
                    f"not {quote(value)}.{did_you_mean(value, self.choices)}"
                )
        return [choices.get(value.casefold(), value) for value in values]


SCOPE = Option(help="The scope that holds the model, such as query/; what lies outside is dropped")
"""The option `scope`, by which a recipe's rules reach a model that was built under a scope."""


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """A checked recipe, with all that it inherits."""

    name: str
    text: str
    is_builtin: bool = False
    parent_texts: tuple[str, ...] = ()
    """Of the files that it extends, nearest first."""
    own_files: tuple[str, ...] = ()
    """The names of the user's files among this recipe and those that it extends."""
    ancestors: tuple[str, ...] = ()
    """The built-in recipes whose behaviour this one has, itself included if it is one."""
    description: str = ""
    notes: str = ""
    options: Mapping[str, Option] = field(default_factory=dict)
    tables: Tables = field(default_factory=dict)
    layers: Mapping[str, Sequence[Rule]] = field(default_factory=dict)
    rules: Sequence[Rule] = ()
    """Its own, then its parent's."""
    computed_tables: TableMaker | None = None
    mapper: Callable[[Weights], Mapper] | None = None
    """Makes the family's own code, which gets what the rules leave."""
    model_type: str | None = None
    drops_training_state: bool = False
    """It is `weights` or extends it. Keys then also lose TF2's suffix."""
    extends_torch: bool = False
    """It is `torch` or extends it, so `torch`'s layers get what the rules leave."""
    has_torch_rules: bool = False
    """Some rule says `use = "torch"`."""
    keeps_unmatched: bool = False
    """Not inherited, so that a mistyped rule cannot leave a tensor in the wrong layout."""
    layer_names_first: bool = False
    """Rules are tried on a tensor's layer name before its key."""

    @property
    def knows_layers(self) -> bool:
        """Whether `torch` has a part in it. Its rules then see layer names too."""
        return self.extends_torch or self.has_torch_rules

    @property
    def dequantizes(self) -> bool:
        """Whether it is made for a PyTorch model, which takes floats: `torch` or a family."""
        return self.knows_layers or not set(self.ancestors) <= {"raw", "weights"}

    def owns(self, rule: Rule) -> bool:
        """Whether the user wrote `rule`, and so can change it."""
        return rule.recipe_name in self.own_files

    def resolve_options(self, given: Mapping[str, str]) -> dict[str, list[str]]:
        """The values of each option that was given or has a default. Raises RecipeError."""
        for key in given:
            if key not in self.options:
                known = ", ".join(map(printable, self.options))
                hint = f" Its options are {known}." if known else " It has none."
                raise RecipeError(
                    f"the recipe {quote(self.name)} has no option {quote(key)}."
                    f"{did_you_mean(key, self.options) or hint}"
                )
        return {
            key: declared.values(key, text)
            for key, declared in self.options.items()
            if (text := given.get(key, declared.default)) is not None
        }

    def scope(self, options: Options, names: Collection[str]) -> str:
        """The start that the model's names share, if any. Raises PlanError if no name has it."""
        # A recipe may declare an option of this name for a purpose of its own.
        typed = single(options, "scope") if self.options.get("scope") is SCOPE else ""
        if not typed:
            return ""
        for scope in (f"{typed}/", typed):
            if any(name.startswith(scope) for name in names):
                return scope
        tops = list(dict.fromkeys(name.partition("/")[0] + "/" for name in names if "/" in name))
        hint = did_you_mean(typed, tops) or f" The names are like {examples(list(names))}."
        raise PlanError(f"no tensor lies under {option(scope=typed)}.{hint}")


@dataclass(frozen=True, kw_only=True)
class Library:
    """The built-in recipes and code that a recipe can name. `families` supplies them."""

    names: Collection[str]
    """The recipes that `extends` takes."""
    shared: Collection[str] = ()
    """The files of layers and tables that `imports` takes."""
    recipe: Callable[[str], Recipe]
    """Loads one of `names` or of `shared`."""
    computed_tables: Mapping[str, TableMaker] = field(default_factory=dict)
    mappers: Mapping[str, Callable[[Weights], Mapper]] = field(default_factory=dict)
    model_types: Collection[str] = ()
