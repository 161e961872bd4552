"""A port's choices as the options of a recipe, which an output records and `verify` reads."""

from __future__ import annotations

from lightconv.recipes.model import Option, Recipe

MODULE_NAME = "model.py"
UNKNOWN = ("error", "stub")

RECIPE = Recipe(
    name="port",
    text="",
    is_builtin=True,
    drops_training_state=True,
    options={
        "inputs": Option(help="The layers whose outputs the module takes", many=True),
        "outputs": Option(help="The layers whose outputs it gives", many=True),
        "signature": Option(help="The key of the signature to port"),
        "channels_first": Option(
            help="Whether feature maps come and go with their channels first",
            default="false",
            choices=("false", "true"),
        ),
        "unknown": Option(help="For layers that have no twin", default="error", choices=UNKNOWN),
    },
)
