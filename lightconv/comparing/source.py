"""The source's network, run from the very statements that `port` would write.

Those hold only tokens, numbers and our own words, so nothing of the file is run.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lightconv.comparing.recording import Recorder, recorded
from lightconv.comparing.tape import Tape
from lightconv.core.expression import Expr
from lightconv.core.folding import natural_key
from lightconv.porting.plan import Attempt
from lightconv.torch import snippets
from lightconv.torch.code import MEMBER, VARIABLE, Member, Statement

Reader = Callable[[Sequence[Expr]], Sequence[Tensor]]


class SourceNetwork:
    """A layer that has no twin becomes an op without a function, whose results are not known."""

    def __init__(self, attempt: Attempt, label: str, read: Reader) -> None:
        self.attempt, self.label = attempt, label
        self._traced, trace = attempt.traced, attempt.traced.trace
        self._returned = ", ".join(end.variable.name for end in attempt.traced.outputs)
        code = "\n".join(
            [*(statement.expression for statement in trace.statements), self._returned]
        )
        members = {token: trace.members[token] for token in MEMBER.findall(code)}
        self._stubs = {
            key for key, one in members.items() if one.constructor.callee in attempt.stubs
        }
        members = {token: member for token, member in members.items() if token not in self._stubs}

        self._holder = nn.Module()
        self._names = {"torch": torch, "nn": nn, "F": F, "Tensor": Tensor, "self": self._holder}
        constructors = [str(member.constructor) for member in members.values()]
        for text in snippets.needed_by("\n".join([code, *constructors])):
            exec(text, self._names)  # It inherits this file's postponed annotations.

        expressions = [one for member in members.values() for one in member.tensors.values()]
        tensors = iter(read(expressions))
        for token, member in members.items():
            state = {leaf: next(tensors) for leaf in member.tensors}
            setattr(self._holder, token, self._built(member, state))
        self._holder.to(getattr(torch, trace.float_type)).eval()
        self._names |= {token: getattr(self._holder, token) for token in members}

    def _built(self, member: Member, state: Mapping[str, Tensor]) -> object:
        if "" in state:
            return nn.Buffer(state[""])
        # On this device a layer draws no weights of its own.
        with torch.device("meta" if state else "cpu"):
            built = eval(str(member.constructor), self._names)
        if state:
            built.load_state_dict(state, strict=False, assign=True)
        return built

    @property
    def output_orders(self) -> list[list[str]]:
        """TFLite's converter shuffles the outputs, and numbers their keys as they were."""
        keys = distinct([end.name for end in self._traced.outputs])
        is_shuffled = self.attempt.reading.origin == "TFLite" and len(keys) > 1
        return [keys, *[sorted(keys, key=natural_key)] * is_shuffled]

    def tape(self, inputs: Mapping[str, Tensor]) -> Tape:
        """Its run on these inputs. The outputs go by their names."""
        return recorded(self._holder, inputs, partial(self._run, inputs), self._layer_of, {})

    def _layer_of(self, key: str) -> str:
        token, *inner = key.split(".")
        return "/".join([self._traced.trace.members[token].name, *inner[:-1]])

    def _run(self, inputs: Mapping[str, Tensor], recorder: Recorder) -> dict[str, Tensor]:
        traced = self._traced
        tokens = [end.variable.name for end in traced.inputs]
        names = self._names | dict(zip(tokens, inputs.values(), strict=True))
        reads = Counter(token for one in traced.trace.statements for token in one.reads)
        reads.update(VARIABLE.findall(self._returned))
        is_guessing = False
        for statement in traced.trace.statements:
            recorder.layer = statement.node.name if statement.node else ""
            is_stub = not self._stubs.isdisjoint(statement.members)
            is_guessing |= is_stub
            try:
                if not is_stub:
                    exec(f"{statement.targets} = {statement.expression}", names)
            except Exception:
                if not is_guessing:
                    raise
                is_stub = True
            if is_stub:
                names |= _guessed(statement, names, recorder)
            reads.subtract(statement.reads)
            for token in {*statement.reads, *statement.writes}:
                if not reads[token]:
                    del names[token]
        return dict(zip(self.output_orders[0], eval(f"[{self._returned}]", names), strict=True))


def distinct(names: Sequence[str]) -> list[str]:
    """The ends of a layer that has several share its name."""
    counts = Counter(names)
    return [
        f"{name}:{at}" if counts[name] > 1 or not name else name for at, name in enumerate(names)
    ]


def _guessed(
    statement: Statement, names: Mapping[str, Any], recorder: Recorder
) -> dict[str, Tensor]:
    """Zeros in the likely shapes of its results, so that the layers after it get on the tape."""
    operands = [names[token] for token in statement.reads if isinstance(names[token], Tensor)]
    like = tuple(operands[0].shape) if operands else ()
    stated = [value.shape for value in statement.node.outputs] if statement.node else []

    def zeros(*_: Tensor) -> list[Tensor]:
        shapes = [*stated, *[None] * len(statement.writes)][: len(statement.writes)]
        filled = (*like, *[1] * 8)
        return [
            torch.zeros([size or filled[axis] for axis, size in enumerate(shape or like)])
            for shape in shapes
        ]

    with recorder.paused():
        results = recorder.record("unported", zeros, tuple(operands), {})
    recorder.ops[-1].function = None
    return dict(zip(statement.writes, results, strict=True))
