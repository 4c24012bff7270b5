"""Reading a model's file, and the files beside it."""

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from onnx import TensorProto

import ferrule as fr
from ferrule.errors import InputError, ModelError, UnsupportedError
from ferrule.frontend.onnx.reading.files import OnnxFile
from ferrule.frontend.onnx.reading.limits import LimitError
from support.onnx_models import floats, parse

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 16\n"
WEIGHTS, ZEROS = floats(1, 2, 3, 4), floats(0, 0, 0, 0)
SOURCE = "g (float[4] x) => (y) <float[4] w = {0, 0, 0, 0}> { y = Add(x, w) }"


def move_out(tensor, **entries):
    tensor.ClearField("float_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))


@pytest.fixture
def folder(tmp_path):
    """The model's own, which is not the working directory."""
    (tmp_path / "my models").mkdir()
    (tmp_path / "my models" / "w.bin").write_bytes(WEIGHTS.tobytes())
    return tmp_path / "my models"


def saved(folder, location="w.bin", **entries):
    model = parse(SOURCE)
    move_out(model.graph.initializer[0], location=location, **entries)
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    return folder / "m.onnx"


def test_external_data_is_beside_the_model_and_part_of_its_identity(folder, monkeypatch):
    path = saved(folder)
    monkeypatch.chdir(folder.parent)
    assert_array_equal(fr.compile(path.relative_to(folder.parent))(ZEROS), WEIGHTS)
    (folder / "w.bin").write_bytes((-WEIGHTS).tobytes())
    assert_array_equal(fr.compile(path)(ZEROS), -WEIGHTS)


def test_external_data_past_4_gb(folder):
    with (folder / "large.bin").open("wb") as sparse:
        sparse.seek(2**32 + 4)
        sparse.write(WEIGHTS.tobytes() + b"more")
    path = saved(folder, "large.bin", offset=2**32 + 4, length=16)
    assert_array_equal(fr.compile(path)(ZEROS), WEIGHTS)


def test_external_data_of_a_constant_node(folder):
    model = parse("g (float[4] x) => (y) { w = Constant<value = float[4] {0}>()\n y = Add(x, w) }")
    move_out(model.graph.node[0].attribute[0].t, location="w.bin")
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    assert_array_equal(fr.compile(folder / "m.onnx")(ZEROS), WEIGHTS)


def test_a_folder_of_links_as_download_caches_make(folder, tmp_path):
    saved(folder, "weights")
    (tmp_path / "snapshot").mkdir()
    (tmp_path / "snapshot" / "model.onnx").symlink_to(folder / "m.onnx")
    (tmp_path / "snapshot" / "weights").symlink_to(folder / "w.bin")
    assert_array_equal(fr.compile(tmp_path / "snapshot" / "model.onnx")(ZEROS), WEIGHTS)


def read(path):
    file = OnnxFile.read(path)
    return file.initializer(file.model.graph.initializer[0])


@pytest.mark.parametrize("shared", ["m.onnx", "w.bin", "m.onnx w.bin"])
def test_a_hugging_face_cache_with_a_shared_store(folder, tmp_path, shared):
    saved(folder)
    repository = tmp_path / "hub" / "models--a--b"
    (snapshot := repository / "snapshots" / "0f" / "onnx").mkdir(parents=True)
    (repository / "blobs").mkdir()
    for name, digest in {"m.onnx": "ab12", "w.bin": "cd34"}.items():
        blob = stored = repository / "blobs" / digest
        if name in shared:
            (stored := tmp_path / "hub" / "blobs" / digest[:2] / digest).parent.mkdir(parents=True)
            blob.symlink_to(f"../../blobs/{digest[:2]}/{digest}")
        (folder / name).rename(stored)
        (snapshot / name).symlink_to(f"../../../blobs/{digest}")
    assert_array_equal(read(snapshot / "m.onnx"), WEIGHTS)

    (tmp_path / "hub" / "token").write_bytes(WEIGHTS.tobytes())
    (snapshot / "link").symlink_to(tmp_path / "hub" / "token")
    for location in ("link", "../../../blobs/cd34", repository / "blobs" / "cd34"):
        with pytest.raises(ModelError, match="outside the model's folder"):
            read(saved(snapshot, location))


@pytest.mark.parametrize("entries", [{}, {"length": 0}])
def test_external_data_with_no_length_is_as_long_as_its_tensor(folder, entries):
    (folder / "w.bin").write_bytes(b"head" + WEIGHTS.tobytes() + b"the next tensor")
    assert_array_equal(read(saved(folder, offset=4, **entries)), WEIGHTS)


@pytest.mark.parametrize("dtype", ["float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn", "uint2"])
def test_packed_weights_of_few_elements(dtype):
    model = parse(SOURCE)
    for count in range(6):
        weights = floats(3, 1, 2, 0, 1)[:count].astype(dtype)
        model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(weights, "w"))
        assert_array_equal(read(model.SerializeToString()), weights, strict=True)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "gone.bin"}, "'gone.bin' is missing"),
        ({"offset": 8, "length": 16}, "'w.bin' has only 16"),
        ({"offset": 8}, "'w.bin'"),
        ({"offset": -4}, "'w.bin'"),
        ({"location": "../other.bin"}, "outside the model's folder"),
        ({"location": "{parent}/other.bin"}, "outside the model's folder"),
        ({"location": "link.bin"}, "outside the model's folder"),
        ({"location": "pointer.bin"}, "Git LFS pointer"),
    ],
)
def test_bad_external_data_is_named(folder, entries, message):
    (folder.parent / "other.bin").write_bytes(WEIGHTS.tobytes())
    (folder / "link.bin").symlink_to(folder.parent / "other.bin")
    (folder / "pointer.bin").write_bytes(POINTER)
    entries = {key: str(value).format(parent=folder.parent) for key, value in entries.items()}
    with pytest.raises(fr.FerruleError, match=f"'w'.*{message}"):
        fr.compile(saved(folder, **entries))


def test_external_data_needs_the_models_path(folder):
    with pytest.raises(fr.FerruleError, match="must be given by its path"):
        fr.compile(saved(folder).read_bytes())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (POINTER, "is a Git LFS pointer"),
        (b"", "is not an ONNX model"),
        (b"<!DOCTYPE html>", "is not an ONNX model"),
        (b"PK\x03\x04" + bytes(40), "is not an ONNX model"),
        (parse(SOURCE).SerializeToString()[:30], "is not an ONNX model, or is cut short"),
    ],
)
def test_a_file_that_is_not_onnx(tmp_path, content, message):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(fr.FerruleError, match=f"m.onnx {message}"):
        fr.compile(tmp_path / "m.onnx")


def test_a_path_that_is_no_file(tmp_path):
    for path in (tmp_path, tmp_path / "gone.onnx"):
        with pytest.raises(fr.FerruleError, match=f"cannot read .*{path.name}"):
            fr.compile(path)


def test_a_damaged_file_is_read_or_named_but_raises_nothing_else():
    text = """g (float[n, 2, 4] x) => (y) <float[2, 2, 1] w = {1, 2, 3, 4}, int64[2] s = {0, -1}> {
        a = Conv<pads = [1, 1], strides = [2], group = 1>(x, w)
        b = MaxPool<kernel_shape = [2]>(a)
        y = Reshape(b, s)
    }"""
    whole, rng, failures = parse(text).SerializeToString(), np.random.default_rng(0), 0
    for position in range(len(whole)):
        for byte in (0, whole[position] ^ 1, rng.integers(256)):
            try:
                fr.from_onnx(whole[:position] + bytes([byte]) + whole[position + 1 :])
            except (InputError, LimitError, ModelError, UnsupportedError):
                failures += 1
    assert failures > len(whole)


def test_names_in_another_encoding_are_escaped():
    model = parse("g (float[4] xQQ) => (y) { y = Add(xQQ, wQQ) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHTS, "wQQ"))
    compiled = fr.compile(model.SerializeToString().replace(b"QQ", "éè".encode("latin-1")))
    assert_array_equal(compiled.run({r"x\xe9\xe8": ZEROS})["y"], WEIGHTS)


def test_models_in_memory_differ_in_digest_by_any_field():
    models = [parse(SOURCE), parse(SOURCE, 17), parse(SOURCE.replace("{0,", "{1,"))]
    models += [parse(SOURCE.replace("Add", "Sub")), parse(SOURCE.replace("[4] w", "[1, 4] w"))]
    assert len({OnnxFile.read(model).digest for model in [*models, parse(SOURCE)]}) == len(models)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_model_in_memory_past_2_gb():
    model = parse(SOURCE)
    for name in ("first", "second"):
        large = model.graph.initializer.add(name=name, dims=[2**30], data_type=TensorProto.UINT8)
        large.raw_data = bytes(2**30)
    assert_array_equal(fr.compile(model)(WEIGHTS), WEIGHTS)


def test_a_model_that_onnx_saved_with_external_data(tmp_path):
    model = parse(SOURCE)
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(WEIGHTS, "w"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    assert_array_equal(fr.compile(tmp_path / "m.onnx")(ZEROS), WEIGHTS)


def test_an_unknown_place_for_weights_is_refused():
    with pytest.raises(fr.FerruleError, match="'linked' or 'file', got 'mapped'"):
        fr.compile(parse("g (float[4] x) => (y) { y = Neg(x) }"), weights="mapped")
