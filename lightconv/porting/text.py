"""The text of `model.py`, and the key of each weight in its `state_dict`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from lightconv.core.expression import Expr
from lightconv.porting import formatting, forward, names
from lightconv.porting.classes import Definition, Module
from lightconv.porting.formatting import INDENT
from lightconv.porting.tracing import Boundary, Traced
from lightconv.torch import snippets
from lightconv.torch.code import DEFAULTS, literal

_ABSTRACT_TYPES = ("Callable", "Sequence")
_TORCH_IMPORTS = {
    "torch": "import torch",
    "F": "import torch.nn.functional as F",
    "load_file": "from safetensors.torch import load_file",
    "nn": "from torch import Tensor, nn",
}
_LOAD = '''def load(path: str | Path = WEIGHTS) -> Model:
    """The model with its weights, ready for inference."""
    model = Model(){cast}
    model.load_state_dict(load_file(path))
    return model.eval()'''
_GENERIC_INPUT = re.compile(
    r"(?i)(?:serving_default_)?(?:\w+[_/])?(?:inputs?|args|tensor|placeholder|iteratorgetnext)"
    r"(?:_layer)?[_:\d]*"
)
_GENERIC_OUTPUT = re.compile(r"(?:(?:Stateful)?PartitionedCall|Identity)[_:\d]*")


@dataclass(frozen=True)
class Text:
    code: str
    tensors: Mapping[str, Expr]


def written(module: Module, traced: Traced, stubs: Sequence[str], origin: str) -> Text:
    """`origin` is the framework that the source is from."""
    attributes = _attributes(module)
    giver = names.variables()
    inputs = _input_names(traced.inputs, giver)
    outputs = [giver.give(_output_name(end), "output") for end in traced.outputs]
    given = dict(zip(module.model.inputs, inputs, strict=True))
    assigned_alone = {statement.targets for statement in module.model.statements}
    for token, name in zip(module.model.outputs, outputs, strict=True):
        if len(outputs) > 1 and token in assigned_alone:
            given.setdefault(token, name)

    classes = [_class(module, definition, attributes, {}) for definition in module.definitions]
    checks = list(_checks(traced.inputs, inputs))
    classes.append(_class(module, module.model, attributes, given, checks))
    cast = ".double()" if module.trace.float_type == "float64" else ""
    parts = [*snippets.needed_by("\n".join(classes)), *stubs, *classes, _LOAD.format(cast=cast)]
    body = "\n\n\n".join(parts)
    head = [
        _docstring(origin, traced, inputs, outputs),
        *_imports(body),
        'WEIGHTS = Path(__file__).with_name("model.safetensors")',
    ]
    return Text("\n\n".join(head) + f"\n\n\n{body}\n", dict(_tensors(module, attributes)))


def _attributes(module: Module) -> dict[str, str]:
    """The name of each member within what holds it."""
    found = {}
    for definition in (module.model, *module.definitions):
        giver = names.attributes()
        for token in definition.members():
            found[token] = giver.give(module.trace.members[token].name, "layer")
    for holder, listed in module.lists.items():
        giver = names.attributes()
        is_dict = module.trace.members[holder].constructor.callee == "nn.ModuleDict"
        for at, token in enumerate(listed):
            found[token] = giver.give(module.trace.members[token].name, "") if is_dict else str(at)
    return found


def _tensors(module: Module, attributes: Mapping[str, str]) -> Iterator[tuple[str, Expr]]:
    def path(token: str) -> str:
        if token not in module.places:
            return attributes[token]
        owner, slot = module.places[token]
        return f"{path(owner)}.{attributes[slot] if slot == token else path(slot)}"

    slots = {slot for token, (_, slot) in module.places.items() if slot != token}
    for token, member in module.trace.members.items():
        if token not in slots and (token in module.places or token in attributes):
            for leaf, tensor in member.tensors.items():
                yield f"{path(token)}.{leaf}".rstrip("."), tensor


def _class(
    module: Module,
    definition: Definition,
    attributes: Mapping[str, str],
    given: Mapping[str, str],
    checks: Sequence[str] = (),
) -> str:
    lines = [f"class {definition.name}(nn.Module):"]
    if definition.description:
        lines += [f'{INDENT}"""{definition.description}"""', ""]
    if members := definition.members():
        parameters = [_parameter(module, definition, name) for name in definition.parameters]
        lines += formatting.signature("__init__", parameters, "None")
        lines.append(f"{2 * INDENT}super().__init__()")
        for token in members:
            if token in module.comments:
                lines.append(f"{2 * INDENT}# {module.comments[token]}")
            head = f"self.{attributes[token]} = "
            lines += formatting.broken(head, _constructor(module, token, attributes), 2)
        lines.append("")
    return "\n".join([*lines, *forward.method(module, definition, attributes, given, checks)])


def _checks(inputs: Sequence[Boundary], spelt: Sequence[str]) -> Iterator[str]:
    """A module's mode decides what a training flag did, so the flag must not say otherwise."""
    for end, name in zip(inputs, spelt, strict=True):
        if end.at_inference is not None:
            yield f"if bool({name}) {'==' if end.at_inference else '!='} self.training:"
            yield f'{INDENT}raise ValueError("{name} contradicts train() or eval()")'


def _constructor(module: Module, token: str, attributes: Mapping[str, str]) -> str:
    members = module.trace.members
    if token not in module.lists:
        return str(members[token].constructor)
    kind = members[token].constructor.callee
    items = {attributes[one]: str(members[one].constructor) for one in module.lists[token]}
    if kind == "nn.ModuleDict":
        pairs = ", ".join(f'"{key}": {code}' for key, code in items.items())
        return f"{kind}({{{pairs}}})"
    first, *others = items.values()
    if set(others) == {first} and len(first) < 50:
        return f"{kind}({first} for _ in range({len(items)}))"
    return f"{kind}({literal(list(items.values()))})"


def _parameter(module: Module, definition: Definition, parameter: str) -> str:
    """A parameter of a class, with the types of what its instances are given."""
    texts = {
        argument.text
        for member in module.trace.members.values()
        if member.constructor.callee == definition.name
        for argument in member.constructor.arguments
        if argument.name == parameter
    }
    types = set()
    for text in texts | {DEFAULTS.get(parameter, min(texts))}:
        if text in ("True", "False"):
            types.add("bool")
        elif text.startswith(("(", "[")):
            types.add("tuple[int, ...]" if text[0] == "(" else "list")
        elif text[0].isdigit():
            types.add("int" if text.isdigit() else "float")
        else:
            types.add("int" if text.isidentifier() else "object")
    default = f" = {DEFAULTS[parameter]}" if parameter in DEFAULTS else ""
    return f"{parameter}: {' | '.join(sorted(types))}{default}"


def _input_names(inputs: Sequence[Boundary], giver: names.Names) -> list[str]:
    if len(inputs) == 1 and _GENERIC_INPUT.fullmatch(inputs[0].name):
        return [giver.give("x", "")]
    return [giver.give(_bare(end.name), "x") for end in inputs]


def _output_name(end: Boundary) -> str:
    return "" if _GENERIC_OUTPUT.fullmatch(end.name) else _bare(end.name)


def _bare(name: str) -> str:
    return name.removeprefix("serving_default_").removesuffix(":0").lower()


def _docstring(origin: str, traced: Traced, inputs: list[str], outputs: list[str]) -> str:
    def listed(spelt: list[str], ends: list[Boundary]) -> Iterator[str]:
        for name, end in zip(spelt, ends, strict=True):
            yield f"{INDENT}{name}: {_described(end)}"

    lines = [f'"""A {origin} model, ported by lightconv. It needs PyTorch 2.5 or later.']
    lines += ["", "Inputs:", *listed(inputs, traced.inputs)]
    lines += ["", "Outputs:", *listed(outputs, traced.outputs)]
    return "\n".join([*lines, '"""'])


def _described(end: Boundary) -> str:
    text = end.variable.dtype
    if end.shape is not None:
        words = ["batch", *["any"] * len(end.shape)]
        text += f" {literal([size or words[axis] for axis, size in enumerate(end.shape)])}"
    if end.variable.axes:
        text += ", channels first"
    if end.bounds:
        text += f", from {end.bounds[0]:.4g} to {end.bounds[1]:.4g}"
    return text


def _imports(body: str) -> Iterator[str]:
    used = snippets.names_in(body)
    types = ", ".join(name for name in _ABSTRACT_TYPES if name in used)
    yield f"from collections.abc import {types}\n" * bool(types) + "from pathlib import Path"
    yield "\n".join(line for name, line in _TORCH_IMPORTS.items() if name in used)
