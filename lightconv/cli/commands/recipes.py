"""`lightconv recipes`."""

from __future__ import annotations

import lightconv
from lightconv.cli.command import Arguments, Command, Flags, Result
from lightconv.cli.console import Progress, table


def _declare(flags: Flags) -> None:
    flags.path("name", "a built-in recipe, or a file", optional=True)


def _run(arguments: Arguments, progress: Progress) -> Result:
    if arguments["name"] is None:
        recipes = lightconv.list_recipes()
        rows = [(recipe.name, recipe.description) for recipe in recipes]
        return Result(data={"recipes": recipes}, details=table(rows))
    recipe = lightconv.describe_recipe(arguments["name"])
    options = [f"--option {key}=...  {help}" for key, help in recipe.options.items()]
    about = [f"{recipe.name}: {recipe.description}", "", *recipe.notes.splitlines(), ""]
    about += options or ["No options."]
    # With the explanation as comments, the whole of it can be saved as a recipe file.
    comments = [f"# {line}".rstrip() for line in about]
    return Result(data=recipe, details=[*comments, "", *recipe.text.expandtabs(4).splitlines()])


COMMAND = Command(
    name="recipes",
    summary="list the recipes, or print one",
    examples=[
        ("recipes", "list the built-in recipes"),
        ("recipes bert > my.toml", "save one, with its options and notes, to start from"),
        ("recipes my.toml", "check a recipe file"),
    ],
    declare=_declare,
    run=_run,
)
