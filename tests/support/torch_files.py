"""Writing what `torch.save` writes, without PyTorch. tests/frameworks has PyTorch read it."""

import pickle
import struct
import zipfile
from dataclasses import dataclass

import numpy as np

_CLASSES = {"float32": "Float", "float64": "Double", "float16": "Half", "int64": "Long"}
_CLASSES |= {"int32": "Int", "int16": "Short", "int8": "Char", "uint8": "Byte", "bool": "Bool"}
_MAGIC = 0x1950A86A20F9469CFC6C


@dataclass
class Call:
    """A global, called with `arguments` and then given `state`."""

    name: str
    arguments: tuple = ()
    state: object = None


@dataclass
class BFloat16:
    bits: np.ndarray


class _Pickler:
    """An array becomes a tensor, and the array that it is a view of becomes its storage."""

    def __init__(self, is_zip):
        self.is_zip = is_zip
        self.storages = {}

    def dumps(self, value):
        return pickle.PROTO + b"\2" + self.opcodes(value) + pickle.STOP

    def opcodes(self, value):
        match value:
            case np.ndarray():
                return self.tensor(value, _CLASSES[value.dtype.name])
            case BFloat16(bits):
                return self.tensor(bits, "BFloat16")
            case Call(name, arguments, state):
                built = _global(name) + self.opcodes(arguments) + pickle.REDUCE
                return built if state is None else built + self.opcodes(state) + pickle.BUILD
            case dict():
                items = [part for pair in value.items() for part in pair]
                return pickle.EMPTY_DICT + self.marked(items) + pickle.SETITEMS
            case list():
                return pickle.EMPTY_LIST + self.marked(value) + pickle.APPENDS
            case tuple():
                return self.marked(value) + pickle.TUPLE
            case bytes():
                return value  # Opcodes, as they are.
            case str():
                return pickle.BINUNICODE + struct.pack("<I", len(value.encode())) + value.encode()
        return pickle.dumps(value, 2)[2:-1]

    def marked(self, items):
        return pickle.MARK + b"".join(map(self.opcodes, items))

    def tensor(self, array, kind):
        owner = array
        while isinstance(owner.base, np.ndarray):
            owner = owner.base
        key, _ = self.storages.setdefault(id(owner), (str(len(self.storages)), owner))
        identifier = ("storage", _global(f"torch.{kind}Storage"), key, "cpu", owner.size)
        storage = self.opcodes(identifier if self.is_zip else (*identifier, None))
        offset = (array.ctypes.data - owner.ctypes.data) // array.itemsize if array.size else 0
        strides = tuple(step // array.itemsize for step in array.strides)
        hooks = Call("collections.OrderedDict")
        arguments = (storage + pickle.BINPERSID, offset, array.shape, strides, False, hooks)
        return self.opcodes(Call("torch._utils._rebuild_tensor_v2", arguments))


def _global(name):
    module, _, leaf = name.rpartition(".")
    return pickle.GLOBAL + f"{module}\n{leaf}\n".encode()


def opcodes(value):
    """Those of `value` in a zip. Its first array has the first storage."""
    return _Pickler(is_zip=True).opcodes(value)


def zipped(path, value, *, compression=zipfile.ZIP_STORED, big_endian=False):
    pickler = _Pickler(is_zip=True)
    with zipfile.ZipFile(path, "w", compression) as archive:
        archive.writestr("archive/data.pkl", pickler.dumps(value))
        archive.writestr("archive/byteorder", "big" if big_endian else "little")
        for key, owner in pickler.storages.values():
            stored = owner.byteswap() if big_endian else owner
            archive.writestr(f"archive/data/{key}", stored.tobytes("A"))
        archive.writestr("archive/version", "3\n")
    return path


def without_checksums(path):
    """Put 0 for every CRC of a zip, as `torch.serialization.set_crc32_options(False)` does."""
    content = path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            sizes = struct.pack("<I", member.compress_size)
            content = content.replace(struct.pack("<I", member.CRC) + sizes, bytes(4) + sizes)
    path.write_bytes(content)
    return path


def older(path, value):
    pickler = _Pickler(is_zip=False)
    parts = [pickle.dumps(part, 2) for part in (_MAGIC, 1001, {"little_endian": True})]
    parts.append(pickler.dumps(value))
    storages = dict(pickler.storages.values())
    parts.append(pickle.dumps(sorted(storages), 2))
    for key in sorted(storages):
        parts.append(struct.pack("<q", storages[key].size) + storages[key].tobytes("A"))
    path.write_bytes(b"".join(parts))
    return path
