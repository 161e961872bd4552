"""Carrying a model folder's other files over, so that it still loads when cast or resharded."""

from __future__ import annotations

import json
import os
from collections import defaultdict, deque
from collections.abc import Iterator
from pathlib import Path, PurePath

from lightconv.core import limits
from lightconv.core.text import byte_size, examples, printable
from lightconv.errors import SourceError
from lightconv.families.pretrained.facts import Config, FolderFiles
from lightconv.families.pretrained.shipped import read_json_object
from lightconv.locate.format import Source
from lightconv.storage import system

STANDARD_FILES = (
    "added_tokens.json",
    "bpe.codes",
    "chat_template.jinja",
    "config.json",
    "generation_config.json",
    "merges.txt",
    "preprocessor_config.json",
    "processor_config.json",
    "sentencepiece.bpe.model",
    "source.spm",
    "special_tokens_map.json",
    "spiece.model",
    "spm.model",
    "target.spm",
    "tokenizer.json",
    "tokenizer.model",
    "tokenizer_config.json",
    "vocab.json",
    "vocab.txt",
)
"""Files that belong to the weights beside them, wherever those are."""

_MODEL_FOLDER_MARKS = {
    "adapter_config.json",
    "config.json",
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
}
_WEIGHT_SUFFIXES = {
    *("bin", "ckpt", "gguf", "h5", "hdf5", "index", "keras", "msgpack", "npz", "onnx"),
    *("onnx_data", "ot", "pb", "pt", "pth", "safetensors", "tflite"),
}
_MOST_NAMED = 100
_FLOATS = ("float64", "float32", "float16", "bfloat16")


def carry(source: Source, *, output: Path, dtype: str | None) -> FolderFiles:
    """Read every small file beside the weights and below them, and name those that are left.

    `config.json` is given the `dtype`, if there is one. The `output` may lie inside the folder.
    Raises SourceError if a config or a tokenizer's file would be left.
    """
    is_model_folder = not _MODEL_FOLDER_MARKS.isdisjoint(source.neighbours)
    chosen: dict[str, PurePath] = {}
    left: dict[str, list[str]] = defaultdict(list)
    most_files = limits.CARRIED_FILES.most
    room = limits.CARRIED_SIZE.most
    entries = _entries(source, output, descend=is_model_folder)
    for name, path in sorted(entries, key=lambda entry: entry[0] not in STANDARD_FILES):
        reason = _reason_to_leave(source, name, path, is_model_folder)
        if not reason and (len(chosen) == most_files or source.store.size(path) > room):
            reason = f"past {most_files:,} files or {byte_size(limits.CARRIED_SIZE.most)} in all"
        if reason and name in STANDARD_FILES:
            raise SourceError(
                f"{printable(path)} belongs to the model, and cannot be carried over ({reason}). "
                "Write a single .safetensors file, and copy the other files yourself."
            )
        if reason:
            left[reason].append(name)
        else:
            chosen[name] = path
            room -= source.store.size(path)

    fetched = source.store.fetch(
        path for name, path in chosen.items() if name not in source.side_files
    )
    files = {name: source.side_files.get(name) or fetched[path] for name, path in chosen.items()}
    contents = {name: file.read_all() for name, file in files.items()}
    if dtype and "config.json" in files:
        contents["config.json"] = config_file(read_json_object(files["config.json"]), dtype)
    notices = [
        f"Not carried over ({reason}): {examples(names, _MOST_NAMED)}."
        for reason, names in left.items()
    ]
    originals = [path for path in chosen.values() if isinstance(path, Path)]
    return FolderFiles(files=contents, originals=originals, notices=notices)


def name_uncarried(source: Source, *, output: Path) -> list[str]:
    """The notice for a model folder whose files are left because its tensors are renamed."""
    if _MODEL_FOLDER_MARKS.isdisjoint(source.neighbours):
        return []
    names = [name for name, _ in _entries(source, output, descend=False)]
    if not names:
        return []
    return [f"Not carried over (the recipe changes the model): {examples(names, _MOST_NAMED)}."]


def is_weights(name: str) -> bool:
    """Whether a file of this name holds weights, or is the index of their shards."""
    parts = name.rpartition("/")[2].lower().split(".")[1:]
    if not parts:
        return False
    is_index = parts[-1] == "json" and "index" in parts and not _WEIGHT_SUFFIXES.isdisjoint(parts)
    return is_index or parts[-1] in _WEIGHT_SUFFIXES or parts[-1].startswith("data-")


def _entries(source: Source, output: Path, *, descend: bool) -> Iterator[tuple[str, PurePath]]:
    """All but the converted weights, the shallowest first. A folder not entered is one entry."""
    root = source.prefix.parent
    output_location = os.path.realpath(output)
    folders = deque([root])
    while folders:
        for path in source.store.children(folders.popleft()):
            name = path.relative_to(root).as_posix()
            if name in source.parts or os.path.realpath(path) == output_location:
                continue
            may_enter = descend and not path.name.startswith(".") and not os.path.islink(path)
            if may_enter and source.store.is_folder(path):
                folders.append(path)
            elif not path.name.startswith(".lightconv-"):
                yield name, path


def _reason_to_leave(
    source: Source, name: str, path: PurePath, is_model_folder: bool
) -> str | None:
    if not is_model_folder and name not in STANDARD_FILES:
        return "no config.json marks them as the model's"
    if path.name.startswith("."):
        return "hidden"
    if not source.store.is_file(path):
        return "not a file"
    if is_weights(name):
        return "other weights"
    if not system.allows_name(name):
        return "Windows allows no such name"
    if source.store.size(path) > limits.SIDE_FILE.most:
        return f"larger than {byte_size(limits.SIDE_FILE.most)}"
    return None


def config_file(config: Config, dtype: str | None) -> bytes:
    """The config as a file. A `dtype` replaces each float type that it or a nested config names."""
    pending = [config] if dtype else []
    while pending:
        section = pending.pop()
        for key, value in section.items():
            # A quantizer's dtype is that of its own tensors, which are not cast.
            if isinstance(value, dict) and key != "quantization_config":
                pending.append(value)
            elif key in ("dtype", "torch_dtype") and str(value).removeprefix("torch.") in _FLOATS:
                section[key] = dtype
    return json.dumps(config, indent=2).encode() + b"\n"
