"""What users bring, in each format where it can occur. Faults of the machine are in test_faults."""

import json
import os
import pickle
import zipfile

import numpy as np
import pytest
from support import formats, models
from support.arrays import assert_same, filled, values
from support.formats import SUFFIX, field

TENSORS = filled({"a/kernel": (4, 4), "a/bias": 4})
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 12\n"
META_GRAPH = field(1, field(2, field(1, field(1, "Add"))) + field(5, "1.15.0")) + field(2, b"")


class TestFindingTheCheckpoint:
    @pytest.mark.parametrize(
        "typed", ["ckpt", "ckpt.", "ckpt.index", "ckpt.meta", "ckpt.data-00001-of-00002", "."]
    )
    def test_any_of_its_files(self, tmp_path, checkpoint, cli, out, typed):
        source = checkpoint(TENSORS, shards=2)
        (tmp_path / "ckpt.meta").write_bytes(META_GRAPH)
        cli(source, out)
        expected = out.read_bytes()
        assert f"{source} (bundle)" in cli(tmp_path / typed, out, "--force").stdout
        assert out.read_bytes() == expected

    def test_the_folder_of_any_format(self, tmp_path, write, convert):
        write(TENSORS, tmp_path / "download" / "model.txt")
        (tmp_path / "README").write_text("Hello")
        assert_same(convert(tmp_path), TENSORS)
        assert convert.report.format == write.format

    def test_the_meta_file_of_a_v1_checkpoint(self, tmp_path, convert):
        formats.v1(tmp_path / "export-00000-of-00001", TENSORS)
        (tmp_path / "export.meta").write_bytes(META_GRAPH)
        assert_same(convert(tmp_path / "export.meta"), TENSORS)

    @pytest.mark.parametrize("typed", ["model.ckpt", "."])
    def test_several_are_listed(self, tmp_path, write, refused, typed):
        for step in (999, 1000):
            write(TENSORS, tmp_path / f"model.ckpt-{step}")
        message = refused(tmp_path / typed)
        assert "model.ckpt-999\n" in message
        assert "model.ckpt-1000\n" in message

    @pytest.mark.parametrize("writer", [formats.bundle, formats.v1])
    @pytest.mark.parametrize("typed", [".", "checkpoint"])
    @pytest.mark.parametrize(
        "path", ["/home/x/é-2", r"C:\\x\\\303\251-2", "gs://b/é-2", "../x/é-2"]
    )
    def test_a_state_file_from_another_machine(self, tmp_path, convert, writer, typed, path):
        writer(tmp_path / "é-2", TENSORS)
        writer(tmp_path / "é-9", filled({"other": 1}))
        (tmp_path / "checkpoint").write_bytes(
            f'\ufeff# c\r\nmodel_checkpoint_path: "{path}"\r\n'.encode()
        )
        assert_same(convert(tmp_path / typed), TENSORS)
        assert "took 'é-2' beside it" in convert.notices

    @pytest.mark.parametrize(
        "state", ['model_checkpoint_path: "gone"', 'model_checkpoint_path: "', ""]
    )
    def test_a_useless_state_file(self, tmp_path, checkpoint, convert, refused, state):
        checkpoint(TENSORS)
        (tmp_path / "checkpoint").write_text(state)
        assert_same(convert(tmp_path), TENSORS)
        assert "state file" in convert.notices
        formats.bundle(tmp_path / "second", TENSORS)
        assert "several checkpoints" in refused(tmp_path)

    @pytest.mark.parametrize("typed", [".", "variables", "saved_model.pb", "tfhub_module.pb"])
    def test_a_saved_model(self, tmp_path, convert, typed):
        formats.bundle(tmp_path / "variables" / "variables", TENSORS)
        (tmp_path / "saved_model.pb").write_bytes(field(1, 1) + field(2, META_GRAPH))
        (tmp_path / "tfhub_module.pb").write_bytes(field(1, 3))
        assert_same(convert(tmp_path / typed), TENSORS)

    @pytest.mark.parametrize(("ours", "theirs"), [(".", "."), ("a", "."), ("a/b", "c")])
    def test_a_checkpoint_beats_its_frozen_graph(self, tmp_path, convert, ours, theirs):
        formats.bundle(tmp_path / ours / "ckpt-1", filled({"older": 1}))
        formats.bundle(tmp_path / ours / "ckpt-2", TENSORS)
        (tmp_path / ours / "checkpoint").write_text('model_checkpoint_path: "ckpt-2"')
        (tmp_path / theirs).mkdir(exist_ok=True)
        formats.graph(tmp_path / theirs / "frozen.pb", filled({"other": 1}))
        assert_same(convert(tmp_path), TENSORS)
        assert "not 'frozen.pb'" in convert.notices

    @pytest.mark.skipif(
        os.name == "nt", reason="Windows has no * in names, and symlinks need rights"
    )
    def test_odd_paths_and_links(self, tmp_path, write, convert):
        write(TENSORS, tmp_path / "blobs" / "m [1]* 模型")
        (linked := tmp_path / "a [b]* 模型").mkdir()
        for file in (tmp_path / "blobs").iterdir():
            (linked / file.name).symlink_to(file)
        linked.chmod(0o555)
        before = sorted(tmp_path.rglob("*")), linked.stat().st_mtime_ns
        assert_same(convert(linked / "m [1]* 模型"), TENSORS)
        assert (sorted(tmp_path.rglob("*")), linked.stat().st_mtime_ns) == before


class TestDamagedDownloads:
    def test_missing_and_renamed_shards(self, tmp_path, checkpoint, refused, cli, out):
        source = checkpoint(TENSORS, shards=2)
        (tmp_path / "ckpt.data-00000-of-00002").unlink()
        (tmp_path / "ckpt.data-00001-of-00002").rename(tmp_path / "ckpt (1).data-00001-of-00002")
        message = refused(source)
        assert "ckpt.data-00000-of-00002 is missing" in message
        assert "ckpt.data-00001-of-00002 is missing. If 'ckpt (1).data-00001-of-00002'" in message
        assert len(json.loads(cli("inspect", source, "--json").stdout)["tensors"]) == 2

    @pytest.mark.parametrize("typed", ["ckpt", ".", "ckpt.data-00000-of-00001"])
    def test_a_missing_index(self, tmp_path, checkpoint, refused, typed):
        formats.main_file(checkpoint(TENSORS)).unlink()
        assert "ckpt.index is missing" in refused(tmp_path / typed)

    def test_an_older_save_does_not_stand_in_for_a_broken_one(self, tmp_path, refused):
        formats.bundle(tmp_path / "ckpt-1", TENSORS)
        formats.main_file(formats.bundle(tmp_path / "ckpt-2", TENSORS)).unlink()
        (tmp_path / "checkpoint").write_text('model_checkpoint_path: "ckpt-2"')
        assert "ckpt-2.index is missing" in refused(tmp_path)

    @pytest.mark.parametrize("part", [formats.main_file, formats.data_file])
    def test_cut_short(self, write, refused, part):
        source = write(filled({"w": 500}))
        content = part(source).read_bytes()
        part(source).write_bytes(content[: len(content) // 2])
        message = refused(source)
        assert f"{part(source)} is truncated: it has {len(content) // 2:,} bytes" in message
        is_table = write.format == "v1" or part(source).suffix == ".index"
        assert ("its end is missing" if is_table else "needs at least") in message

    @pytest.mark.parametrize("part", [formats.main_file, formats.data_file])
    @pytest.mark.parametrize("typed", ["model", "."])
    @pytest.mark.parametrize(
        ("content", "cause"),
        [
            (LFS_POINTER, "git lfs pull"),
            (b"\n<!DOCTYPE html>" * 40, "HTML or XML"),
            (b'<?xml version="1.0"?>', "HTML or XML"),
            (b"", "empty"),
        ],
        ids=["lfs", "html", "xml", "empty"],
    )
    def test_a_stand_in_for_the_file(self, tmp_path, write, refused, part, typed, content, cause):
        file = part(write(TENSORS))
        file.write_bytes(content)
        message = refused(tmp_path / typed)
        assert cause in message
        assert file.name in message

    @pytest.mark.parametrize(
        ("writer", "block_size", "named"),
        [
            (formats.bundle, 100, "damaged: 'c'"),
            (formats.v1, 400, "holds 'c', 'd',"),
            (formats.v1, 4000, "holds 'a', 'b', 'c', 'd',"),
        ],
    )
    def test_one_tensor_fails_its_checksum(self, tmp_path, refused, writer, block_size, named):
        tensors = filled(dict.fromkeys("abcd", 50))
        source = writer(tmp_path / "m", tensors, block_size=block_size)
        file = formats.data_file(source)
        file.write_bytes(file.read_bytes().replace(tensors["c"][:1].tobytes(), bytes(4)))
        message = refused(source)
        assert f"{file} is damaged" in message
        assert f"{named} fails its checksum." in message

    def test_index_and_data_from_different_saves(self, tmp_path, checkpoint, refused):
        source = checkpoint(TENSORS)
        other = formats.bundle(
            tmp_path / "other", {name: -array for name, array in TENSORS.items()}
        )
        formats.data_file(other).replace(formats.data_file(source))
        assert "probably come from different saves" in refused(source)


class TestTheWrongKindOfFile:
    @pytest.mark.parametrize(
        ("content", "cause"),
        [
            (b'node {\n  name: "x"\n}', "text graph"),
            (META_GRAPH, ".meta graph"),
            (field(1, 1) + field(2, META_GRAPH), "SavedModel"),
            (b"\x89HDF\r\n\x1a\n" + bytes(99), "Keras HDF5"),
            (b"\x1c\0\0\0TFL3" + bytes(99), "TFLite"),
            (field(1, 8) + field(2, "pytorch") + field(7, b""), "ONNX"),
            (pickle.dumps(0x1950A86A20F9469CFC6C, 2), "PyTorch"),
            (b"Hello", "no known format"),
        ],
        ids=lambda value: value if isinstance(value, str) else "",
    )
    def test_is_named(self, tmp_path, refused, content, cause):
        (tmp_path / "model.pb").write_bytes(content)
        assert cause in refused(tmp_path / "model.pb")

    @pytest.mark.parametrize(
        ("members", "cause"),
        [
            (["m/data.pkl", "m/version"], "PyTorch"),
            (["metadata.json", "model.weights.h5"], ".keras"),
        ],
    )
    def test_zipped_formats(self, tmp_path, refused, members, cause):
        with zipfile.ZipFile(tmp_path / "model", "w") as archive:
            for name in members:
                archive.writestr(name, pickle.dumps({}))
        assert cause in refused(tmp_path / "model")

    def test_a_graph_that_was_never_frozen(self, tmp_path, checkpoint, refused, convert):
        checkpoint(TENSORS)
        source = formats.graph_of(
            tmp_path / "g.pb", [formats.node("w", "VariableV2"), formats.constant("k", values(2))]
        )
        for recipe in ("auto", "weights"):
            message = refused(source, "--recipe", recipe)
            assert "never frozen" in message
            assert "ckpt.index" in message
        assert list(convert(source, recipe="raw")) == ["k"]

    @pytest.mark.parametrize("protocol", range(6))
    def test_nothing_in_a_pickle_runs(self, tmp_path, refused, protocol):
        class MakesFolder:
            def __reduce__(self):
                return os.mkdir, (str(tmp_path / "ran"),)

        assert ".mkdir'" in refused(formats.pickled(tmp_path / "m", {"w": MakesFolder()}, protocol))
        assert not (tmp_path / "ran").exists()

    def test_a_recipe_for_other_names(self, checkpoint, refused):
        message = refused(
            checkpoint({name + SUFFIX: array for name, array in TENSORS.items()}),
            "--recipe",
            "bert",
        )
        assert "no tensor" in message
        assert "a/kernel" in message
        assert "--recipe gpt2 fits it" in refused(
            checkpoint(filled(models.gpt2())), "--recipe", "kmax-deeplab"
        )


class TestWrongWithoutASound:
    def test_nothing_to_write(self, write, checkpoint, refused):
        assert "no tensor is left" in refused(write(TENSORS), "--include", "kernel")
        assert "no numeric tensor" in refused(checkpoint({"s": np.array(b"x", object)}))

    def test_unknown_heads(self, write, refused):
        message = refused(write(filled(models.bert() | {"crf/transitions": (2, 2), "ner/bias": 2})))
        for part in (
            "crf/transitions",
            "ner/bias",
            "--unmatched keep",
            "--unmatched drop",
            "recipe file",
        ):
            assert part in message

    def test_batch_norm_folded_away(self, write, refused, convert):
        source = write(
            filled({n: shape for n, shape in models.mobilenet().items() if "BatchNorm" not in n})
        )
        assert "108 tensors missing" in refused(source)
        assert len(convert(source, exclude="*/BatchNorm/*")) == 29

    @pytest.mark.parametrize(("target", "cause"), [("w", "w  <- a/"), ("__metadata__", "reserved")])
    def test_colliding_targets(self, write, recipe, refused, target, cause):
        message = refused(
            write(TENSORS), "--recipe", recipe(f'[[rule]]\nmatch = "a/*"\nto = "{target}"')
        )
        assert all(part in message for part in (cause, "a/bias", "a/kernel"))

    @pytest.mark.parametrize(
        ("settings", "said"),
        [
            ({}, "both them and the plain"),
            ({"recipe": "weights"}, "not the shadows"),
            ({"ema": True}, "in place of the plain"),
        ],
    )
    def test_shadows_are_always_mentioned(self, write, convert, settings, said):
        convert(write(filled({"w": 2, "w/ExponentialMovingAverage": 2})), **settings)
        assert said in convert.notices

    def test_rank_and_square_matrices(self, write, recipe, refused, convert):
        rules = recipe('[[rule]]\nmatch = "a/{x}"\nto = "{x}"\npermute = [1, 0]')
        assert f"a/bias [4]  ({rules}, rule 1, line 3: permute" in refused(
            write(TENSORS), "--recipe", rules
        )
        assert_same(
            convert(write(TENSORS), recipe=rules, exclude="*bias"),
            {"kernel": TENSORS["a/kernel"].T},
        )

    def test_overflow(self, write, refused):
        assert "'big' holds 70000" in refused(
            write({"big": np.float32([1, 7e4])}), "--dtype", "float16"
        )

    def test_quantized_weights(self, tmp_path, convert):
        stored = {"q": values(4, "u1"), "min": np.float32(0), "max": np.float32(1)}
        nodes = [
            *map(formats.constant, stored, stored.values()),
            formats.node("w", "Dequantize", *stored),
        ]
        assert_same(convert(formats.graph_of(tmp_path / "g", nodes)), stored)
        assert "quantized" in convert.notices


class TestTheOutput:
    def test_exists(self, write, refused, convert, out):
        out.write_bytes(b"old")
        assert "--force" in refused(write(TENSORS))
        assert_same(convert(write(TENSORS)), TENSORS)

    @pytest.mark.parametrize("part", [formats.main_file, formats.data_file])
    def test_is_a_file_of_the_source(self, write, refused, out, part):
        source = write(TENSORS)
        os.link(part(source), out)
        assert "file of the source" in refused(source, "--force")

    @pytest.mark.parametrize(
        "name", ["m.safetensor", "m.SafeTensors", "m.saftensors", "m.pt", "m.bin"]
    )
    def test_has_a_wrong_extension(self, checkpoint, refused, out, name):
        assert "m.safetensors'?" in refused(checkpoint(TENSORS), output=out.with_name(name))

    def test_has_no_folder(self, checkpoint, refused, out):
        assert "does not exist" in refused(checkpoint(TENSORS), output=out / "m.safetensors")
