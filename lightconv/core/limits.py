"""How much an input may claim. docs/limits.md sets each beside what real models bring."""

from __future__ import annotations

from dataclasses import dataclass

from lightconv.core.text import printable
from lightconv.errors import LimitError

KiB, MiB, GiB, TiB = 1 << 10, 1 << 20, 1 << 30, 1 << 40


@dataclass(frozen=True, slots=True)
class Limit:
    what: str
    most: int

    def check(self, claimed: int, where: str) -> None:
        if claimed > self.most:
            # A claim can be a number of thousands of digits.
            amount = f"{claimed:,}" if claimed < 10**30 else "over 10^30"
            raise LimitError(
                f"{printable(where)}: {self.what} is {amount}, past the limit of {self.most:,}. "
                "If a real model needs more, please report it."
            )

    def check_ratio(self, claimed: int, stored: int, where: str) -> None:
        """As `check`, for bytes as a multiple of `stored`. Any file may claim as much as `FILL`."""
        if claimed > FILL.most:
            self.check(claimed // max(stored, 1), where)


TENSORS = Limit("the number of tensors and slices", 1_000_000)
NODES = Limit("the number of a graph's nodes, with every call spelt out", 1_000_000)
SAMPLE = Limit("the number of elements of an input that is to be made up", 1 << 28)
RANK = Limit("a tensor's rank", 32)
ELEMENTS = Limit("a tensor's number of elements", 1 << 48)
NAME = Limit("a name's length in bytes", 4 * KiB)
ALL_NAMES = Limit("the total length of the names in bytes", 64 * MiB)
METADATA = Limit("the size of a block of metadata in bytes", 64 * MiB)
COMPRESSED_BLOCK = Limit("the size of a compressed block in bytes", 2 * GiB)
FILL = Limit("the size of constants filled from one value in bytes", 8 * GiB)
REPEATS = Limit("the size of its tensors as a multiple of their stored bytes", 128)
OBJECT_DEPTH = Limit("the depth of the object graph", 256)
TREE_VALUES = Limit("the number of values in its tree", 4_000_000)
PICKLE_STACK = Limit("the depth of the pickle's stack", 250_000)
PICKLE_MEMO = Limit("the size of the pickle's memo", 4_000_000)
PICKLE_OPCODES = Limit("the number of opcodes beyond 8 for each compressed byte", 1_000_000)
PICKLE_REPEATS = Limit("the number of names that shared containers add", 100_000)
SHARDS = Limit("the number of shards", 50_000)
TFLITE_LIST = Limit("the length of a list of tensors, operators or buffers", 1_000_000)
TFLITE_REREADS = Limit("what its tables refer to, as a multiple of its size,", 16)
HEADER = Limit("the size of a safetensors header in bytes", 100_000_000)
NPY_HEADER = Limit("the size of an array's header in bytes", 10_000)
ARCHIVE_MEMBERS = Limit("the number of members", 50_000)
ARCHIVE_DEPTH = Limit("the nesting of a member's folders", 64)
ARCHIVE_NESTING = Limit("the number of archives within each other", 4)
ARCHIVE_SIZE = Limit("the unpacked size in bytes", TiB)
ARCHIVE_RATIO = Limit("the unpacked size as a multiple of its own", 1_032)
ARCHIVE_HEADER = Limit("the size of a member's header in bytes", MiB)
SIDE_FILE = Limit("the size of a state, config or vocabulary file in bytes", 64 * MiB)
CARRIED_FILES = Limit("the number of files carried over from a model folder", 1_000)
CARRIED_SIZE = Limit("the size of the files carried over from a model folder in bytes", 256 * MiB)
RECIPE_SIZE = Limit("the size of a recipe in bytes", 4 * MiB)
RECIPE_LINE = Limit("the length of a line", 2_000)
RECIPE_DEPTH = Limit("the nesting of layers", 16)
RECIPE_OPERATIONS = Limit("the number of operations in a rule", 16)
RECIPE_REQUIRED = Limit("the number of required names", 200_000)
