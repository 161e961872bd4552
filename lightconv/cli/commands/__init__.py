"""A module for each verb, with its flags and how its result reads."""

from lightconv.cli.commands import compare, convert, diff, draft, inspect, port, recipes, verify

_MODULES = (convert, port, inspect, draft, compare, verify, diff, recipes)

CONVERT = convert.COMMAND
COMMANDS = {module.COMMAND.name: module.COMMAND for module in _MODULES}
