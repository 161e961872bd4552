"""Writers for TensorFlow's formats, sharing no code with the readers.

They also write what no public TensorFlow does: snappy blocks, big-endian data, broken entries.
tests/frameworks checks that TensorFlow reads what they write.
"""

import pickle
import struct

import numpy as np
from crc32c import crc32c

NUMBERS = {"float32": 1, "float64": 2, "int32": 3, "uint8": 4, "int16": 5, "int8": 6, "object": 7}
NUMBERS |= {"complex64": 8, "int64": 9, "bool": 10, "uint16": 17, "complex128": 18}
NUMBERS |= {"float16": 19, "uint32": 22, "uint64": 23}
VALUE_FIELDS = {"float32": 5, "float64": 6, "complex64": 9, "int64": 10, "bool": 11}
VALUE_FIELDS |= {"complex128": 12, "float16": 13, "uint32": 16, "uint64": 17}
SUFFIX = "/.ATTRIBUTES/VARIABLE_VALUE"


def varint(number):
    number, out = number % 2**64, bytearray()
    while number > 127:
        out.append(number & 127 | 128)
        number >>= 7
    return bytes([*out, number])


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    value = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(value)) + value


def masked(data):
    crc = crc32c(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def shape_message(shape):
    return b"".join(field(2, field(1, size)) for size in shape)


def snappy(data):
    """Greedy, with literals of at most 300 bytes and copies of at most 64."""
    out, seen, at, pending = bytearray(varint(len(data))), {}, 0, 0

    def flush():
        for start in range(pending, at, 300):
            literal = data[start : min(at, start + 300)]
            size = len(literal) - 1
            out.extend(bytes([size << 2]) if size < 60 else struct.pack("<BH", 61 << 2, size))
            out.extend(literal)

    while at < len(data):
        earlier = seen.get(data[at : at + 4])
        seen[data[at : at + 4]] = at
        if earlier is None or at + 4 > len(data):
            at += 1
            continue
        length = 4
        while length < 64 and data[at + length : at + length + 1] == data[earlier + length :][:1]:
            length += 1
        flush()
        distance = at - earlier
        if length < 12 and distance < 2048:
            out.extend([distance >> 8 << 5 | (length - 4) << 2 | 1, distance & 255])
        else:
            out.extend(
                struct.pack("<BI", (length - 1) << 2 | 3, distance)
                if distance % 2 or distance > 65535
                else struct.pack("<BH", (length - 1) << 2 | 2, distance)
            )
        pending = at = at + length
    flush()
    return bytes(out)


def block(entries, restart_every=16):
    out, restarts, previous = bytearray(), [], b""
    for number, (key, value) in enumerate(entries):
        shared = 0
        if number % restart_every == 0:
            restarts.append(len(out))
        else:
            while shared < len(previous) and key[shared : shared + 1] == previous[shared:][:1]:
                shared += 1
        out += (
            varint(shared) + varint(len(key) - shared) + varint(len(value)) + key[shared:] + value
        )
        previous = key
    restarts = restarts or [0]
    return bytes(out) + struct.pack(f"<{len(restarts) + 1}I", *restarts, len(restarts))


def table(entries, block_size=4096, compress=None):
    out = bytearray()

    def add(content, compress=None):
        stored = compress(content) + b"\1" if compress else content + b"\0"
        handle = varint(len(out)) + varint(len(stored) - 1)
        out.extend(stored + masked(stored))
        return handle

    groups, size = [[]], 0
    for key, value in sorted(entries.items()):
        if size >= block_size:
            groups.append([])
            size = 0
        groups[-1].append((key, value))
        size += len(key) + len(value)
    index = [(group[-1][0], add(block(group), compress)) for group in groups]
    handles = add(block([])) + add(block(index, restart_every=1))
    return bytes(out) + handles.ljust(40, b"\0") + bytes.fromhex("57fb808b247547db")


def slice_key(name, extents):
    def signed(number):
        width = next(n for n in range(1, 10) if -(2 ** (7 * n - 1)) <= number < 2 ** (7 * n - 1))
        flipped = number % 256**width ^ (256**width - 128**width)
        return flipped.to_bytes(width, "big")

    escaped = b"".join({0: b"\0\xff", 255: b"\xff\0"}.get(byte, bytes([byte])) for byte in name)
    rank = bytes([1, len(extents)]) if extents else b"\0"
    return b"\0" + escaped + b"\0\1" + rank + b"".join(signed(a) + signed(b) for a, b in extents)


def slice_message(extents):
    return b"".join(field(1, field(1, a) + field(2, b) if b >= 0 else b"") for a, b in extents)


def part_of(array, extents):
    return array[(*(slice(a, a + b) if b >= 0 else slice(None) for a, b in extents), ...)]


def encoded(name):
    return name if isinstance(name, bytes) else name.encode()


def bundle(prefix, tensors, *, shards=1, slices=None, big_endian=False, numbers=None, **options):
    """`slices` gives a name's boxes as (start, length) per axis; `numbers` overrides its dtype."""
    data = [bytearray() for _ in range(shards)]
    entries = {b"": field(1, shards) + field(2, int(big_endian)) + field(3, field(1, 1))}

    def store(array):
        if array.dtype == object:
            lengths = b"".join(
                len(s).to_bytes(4, "big" if big_endian else "little") for s in array.flat
            )
            rest = masked(lengths)[:: -1 if big_endian else 1] + b"".join(array.flat)
            content, crc = (
                b"".join(varint(len(s)) for s in array.flat) + rest,
                masked(lengths + rest),
            )
        else:
            content = (array.byteswap() if big_endian else array).tobytes()
            crc = masked(content)
        shard = (len(entries) - 1) % shards
        place = field(3, shard) + field(4, len(data[shard])) + field(5, len(content))
        data[shard] += content
        return field(2, shape_message(array.shape)) + place + b"\x35" + crc

    for name, array in tensors.items():
        array = np.asarray(array)
        dtype = field(1, (numbers or {}).get(name) or NUMBERS[array.dtype.name])
        if name in (slices or {}):
            for extents in slices[name]:
                entries[slice_key(encoded(name), extents)] = dtype + store(part_of(array, extents))
            listed = b"".join(field(7, slice_message(extents)) for extents in slices[name])
            entries[encoded(name)] = dtype + field(2, shape_message(array.shape)) + listed
        else:
            entries[encoded(name)] = dtype + store(array)
    prefix.parent.mkdir(parents=True, exist_ok=True)
    prefix.with_name(f"{prefix.name}.index").write_bytes(table(entries, **options))
    for number, content in enumerate(data):
        prefix.with_name(f"{prefix.name}.data-{number:05}-of-{shards:05}").write_bytes(content)
    return prefix


def typed_values(array):
    if array.dtype == object:
        return b"".join(field(8, item) for item in array.flat)
    number = VALUE_FIELDS.get(array.dtype.name, 7)
    if array.dtype.kind in "fc" and array.dtype != np.float16:
        return field(number, array.tobytes())
    integers = array.view(np.uint16) if array.dtype == np.float16 else array
    return field(number, b"".join(varint(int(value)) for value in integers.flat))


def v1(path, tensors, *, slices=None, **options):
    entries, listing = {}, b""
    for name, array in tensors.items():
        array = np.asarray(array)
        boxes = (slices or {}).get(name, [[(0, -1)] * array.ndim])
        about = field(1, name) + field(2, shape_message(array.shape))
        about += field(3, NUMBERS[array.dtype.name])
        listing += field(1, about + b"".join(field(4, slice_message(box)) for box in boxes))
        for box in boxes:
            saved = field(1, name) + field(2, slice_message(box))
            saved += field(3, typed_values(part_of(array, box)))
            entries[slice_key(encoded(name), box)] = field(2, saved)
    path.write_bytes(table({b"": field(1, listing), **entries}, **options))
    return path


def node(name, op, *inputs, tensor=None):
    attr = b"" if tensor is None else field(5, field(1, "value") + field(2, field(8, tensor)))
    return field(1, name) + field(2, op) + b"".join(field(3, one) for one in inputs) + attr


def constant(name, array, *, typed=False, shape=None, values=None):
    array = np.asarray(array)
    if values is None:
        is_typed = typed or array.dtype == object
        values = typed_values(array) if is_typed else field(4, array.tobytes())
    about = field(1, NUMBERS[array.dtype.name]) + field(2, shape_message(shape or array.shape))
    return node(name, "Const", tensor=about + values)


def graph_of(path, nodes, functions=None):
    library = b"".join(
        field(1, field(1, field(1, name)) + b"".join(field(3, one) for one in body))
        for name, body in (functions or {}).items()
    )
    path.write_bytes(b"".join(field(1, one) for one in nodes) + field(2, library))
    return path


def graph(path, tensors, typed=False):
    return graph_of(path, [constant(name, array, typed=typed) for name, array in tensors.items()])


def pickled(path, tensors, protocol=4):
    path.write_bytes(pickle.dumps(tensors, protocol))
    return path


def safetensors(path, tensors):
    from safetensors.numpy import save_file

    save_file({name: np.array(array, order="C") for name, array in tensors.items()}, path)
    return path


def object_graph(variables):
    """`variables` maps each key to its full name and all its paths, the key's own among them."""
    nodes = {"": [[], b""]}
    for key, (full_name, *paths) in variables.items():
        nodes[key] = [[], field(2, field(2, full_name) + field(3, key + SUFFIX))]
        for path in paths:
            parent, parts = "", path.split("/")
            for depth, part in enumerate(parts, 1):
                child = key if depth == len(parts) else "@" + "/".join(parts[:depth])
                nodes.setdefault(child, [[], b""])
                if (child, part) not in nodes[parent][0]:
                    nodes[parent][0].append((child, part))
                parent = child
    ids = {name: number for number, name in enumerate(nodes)}
    message = b"".join(
        field(
            1, b"".join(field(1, field(1, ids[c]) + field(2, part)) for c, part in children) + own
        )
        for children, own in nodes.values()
    )
    return {"_CHECKPOINTABLE_OBJECT_GRAPH": np.array(message, object)}


WRITERS = {
    "bundle": bundle,
    "v1": v1,
    "graphdef": graph,
    "pickle": pickled,
    "safetensors": safetensors,
}


def main_file(source):
    """The file that is opened first."""
    return source if source.exists() else source.with_name(f"{source.name}.index")


def data_file(source):
    return source if source.exists() else min(source.parent.glob(f"{source.name}.data-*"))
