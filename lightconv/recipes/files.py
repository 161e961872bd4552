"""Loading a recipe together with the files that it extends."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from lightconv.core import limits
from lightconv.core.text import did_you_mean, printable, quote
from lightconv.errors import RecipeError
from lightconv.recipes import syntax
from lightconv.recipes.model import Library, Recipe
from lightconv.recipes.pattern import Invalid

_LISTED = " `lightconv recipes` lists the built-in ones."


def builtin(text: str, name: str, library: Library) -> Recipe:
    """Parse the text of the built-in recipe `name`."""
    recipe = syntax.parse(text, name, library, _refuse_files(library))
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
            return syntax.parse(texts[generation], label, library, _refuse_files(library))
        return syntax.parse(texts[generation], label, library, lambda _: parse(generation + 1))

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
    return syntax.parse(_read(path), name, library, load_parent)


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
