"""A module for each verb, with its flags and how its result reads."""

from lightconv.cli.commands import convert, draft, inspect, recipes, verify

CONVERT = convert.COMMAND
COMMANDS = {
    module.COMMAND.name: module.COMMAND for module in (convert, draft, inspect, verify, recipes)
}
