"""What every format returns: the tensors of one model, and what else its files say."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple, Protocol

from lightconv.core import limits
from lightconv.core.blob import Blob
from lightconv.core.folding import abridged
from lightconv.core.tensor import Span, Tensor
from lightconv.core.text import listing, quote
from lightconv.errors import SourceError

if TYPE_CHECKING:
    from lightconv.graph.excerpt import Excerpt, Request
    from lightconv.graph.model import Graph


class ObjectGraph(Protocol):
    """What a TensorFlow checkpoint's graph says of its variables, by their keys."""

    full_names: dict[str, str]

    def __len__(self) -> int:
        """The number of objects. A checkpoint of TF1 has none."""

    def training_state(self, tensors: Mapping[str, Tensor]) -> dict[str, str]:
        """Those of `tensors` that it shows to be no weights, each with what it is."""

    def paths(self, keys: Collection[str], avoiding: str) -> dict[str, str]:
        """Each variable's shortest chain of attribute names that does not include `avoiding`.

        The names are joined by slashes. A variable that has no such chain is left out.
        """

    def has_attribute(self, attribute: str) -> bool:
        """Whether any object has an attribute of this name."""

    def variables_beside(self, attribute: str) -> set[str]:
        """The variables that are held directly by an object that has this attribute."""

    def paired_lists(self, attribute: str, partner: str) -> dict[str, str | None]:
        """Each variable in a list called `attribute`, with its partner or None.

        The partner has the same position in the same object's list called `partner`.
        """


class Annotator:
    """What a format works out only when it is asked. As it stands, a format knows nothing more.

    The methods of `Catalog` document these.
    """

    def object_graph(self) -> ObjectGraph | None:
        return None

    def graph(self) -> Graph | None:
        return None

    def networks(self, request: Request) -> Iterator[Graph | Excerpt] | None:
        return None

    def name_layers(self) -> None:
        pass

    def describe(self) -> None:
        pass

    def close(self) -> None:
        pass


class Unread(NamedTuple):
    """Weights that a model has, and that its files lack or hold in a form that is not read."""

    reason: str
    """A clause, such as `a sparse tensor, which is not read`."""
    prefix: str | None = None
    """None for one tensor. For any number of them, what all their names would start with."""


LONGEST_DIGEST = 128
"""Bytes that are longer than any digest may be a model that was serialized some other way."""
_COLLISION = Unread("a collision: several tensors get this name; save them under distinct ones")


class Catalog:
    def __init__(self, format: str, label: str, *, has_checksums: bool = False) -> None:
        self.format, self.label, self.has_checksums = format, label, has_checksums
        self.tensors: dict[str, Tensor] = {}
        self.skipped: dict[str, str] = {}
        """Named values that are known to hold no weights, such as text, with what they are."""
        self.unread: dict[str, Unread] = {}
        """By name, all else that is not in `tensors`. No plan passes over one of these unasked."""
        self.notices: list[str] = []
        self.metadata: Mapping[str, str] = {}
        self.faults: list[SourceError] = []
        """Trouble with the data that does not prevent listing it, such as a missing shard."""
        self.unchecked: list[Span] = []
        """Metadata whose checksum also covers much tensor data, so it is checked with that."""
        self.lacks_weights: str | None = None
        """Why these tensors are not the model's weights, if they are not."""
        self.annotator = Annotator()
        self.order: list[str] = []
        """Every tensor, in the order in which the network reads them, if a graph tells it."""
        self.side_files: Mapping[str, Blob] = {}
        """Files beside the weights that a recipe may need, such as `config.json`, by name."""
        self.repeated_names = 0
        """How many names its pickles have spelt out beyond one for each of their opcodes."""
        self._name_bytes = 0
        self._is_named = self._is_described = False

    def object_graph(self) -> ObjectGraph | None:
        return self.annotator.object_graph()

    def graph(self) -> Graph | None:
        """The network, or None if the files hold none. Raises SourceError if it is damaged."""
        self.name_layers()
        return self.annotator.graph()

    def networks(self, request: Request) -> Iterator[Graph | Excerpt]:
        """Each description of the network that a port can use, best first. Mostly it is `graph`.

        Raises PlanError if the request names what is not there.
        """
        return self.annotator.networks(request) or filter(None, [self.graph()])

    def name_layers(self) -> None:
        """Make sure that every tensor has its aliases and its layer."""
        if not self._is_named:
            self._is_named = True
            self.annotator.name_layers()

    def describe(self) -> None:
        """Make sure that every tensor has the whole role and the aliases that its files give it."""
        self.name_layers()
        if not self._is_described:
            self._is_described = True
            self.annotator.describe()

    def close(self) -> None:
        """End any process that reading its tensors has started."""
        self.annotator.close()

    @contextmanager
    def reading_graph(self, name: str) -> Iterator[None]:
        """Take a failure for that of the graph called `name`, which the user must then give up.

        Without it the tensors are known by their names, and it might have contradicted those.
        """
        try:
            yield
        except SourceError as error:
            reason = f"it tells what the weights are for, and without it only names do: {error}"
            self.unread[name] = Unread(reason, prefix="")

    def add(self, tensor: Tensor, file: Blob) -> None:
        name = tensor.name
        if name in self.tensors:
            raise file.damaged(f"it holds two tensors named {quote(name)}")
        self._name_bytes += len(name)
        limits.NAME.check(len(name), file.label)
        limits.ALL_NAMES.check(self._name_bytes, file.label)
        limits.TENSORS.check(len(self.tensors) + 1, file.label)
        self.tensors[name] = tensor

    def add_nested(self, tensor: Tensor, file: Blob) -> None:
        """As `add`, for a name that was joined from keys, so that two may collide in a sound file.

        The key `a/b` collides with `b` below `a`. Neither is listed then, and the name is unread.
        """
        if self.tensors.pop(tensor.name, None) or self.unread.get(tensor.name) is _COLLISION:
            self.unread[tensor.name] = _COLLISION
        else:
            self.add(tensor, file)

    def check_repeats(self, stored: int) -> None:
        """Raise LimitError if the tensors are very much larger than the `stored` bytes.

        A reader calls this if its format lets tensors share or repeat bytes.
        """
        claimed = sum(tensor.nbytes for tensor in self.tensors.values())
        limits.REPEATS.check_ratio(claimed, stored, self.label)

    def require_whole(self) -> None:
        """Raise SourceError unless all the weights are there and can be read."""
        self.require_data()
        if self.unread:
            lines = [f"{name}  ({unread.reason})" for name, unread in self.unread.items()]
            listed = listing(abridged(lines))
            raise SourceError(
                f"{self.label} has weights that are absent or unreadable:{listed}\n"
                "Get the whole model, or save its weights as plain tensors."
            )

    def require_data(self) -> None:
        """Raise every fault at once."""
        if self.faults:
            raise type(self.faults[0])("\n".join(abridged(self.faults)))
