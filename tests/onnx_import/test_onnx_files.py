"""Where a model may come from, and what is said about one that cannot be read or run."""

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dmlx
from onnx_import.onnx_text import load, normal, parse

W = normal(80, 70)
X = normal(2, 80)


def linear():
    return parse("g (float[n, 80] x) => (float[n, 70] y) { y = MatMul(x, w) }", w=W)


def save_with_external_data(folder, **entries):
    folder.mkdir(exist_ok=True)
    path = folder / "model.onnx"
    onnx.save(linear(), path, save_as_external_data=True, location="weights.bin")
    model = onnx.load(path, load_external_data=False)
    for entry in model.graph.initializer[0].external_data:
        entry.value = entries.get(entry.key, entry.value)
    path.write_bytes(model.SerializeToString())
    return path


def assert_is_linear(source):
    assert_allclose(dmlx.from_onnx(source, device="cpu")(X), X @ W, atol=1e-4)


def test_a_path_bytes_or_a_proto(tmp_path):
    data, path = linear().SerializeToString(), tmp_path / "modèle one.onnx"
    path.write_bytes(data)
    for source in (path, str(path), data, bytearray(data), memoryview(data), linear()):
        assert_is_linear(source)


def test_the_proto_is_left_alone_and_may_change_afterwards():
    proto = linear()
    model = dmlx.from_onnx(proto, device="cpu")
    assert proto == linear()
    proto.graph.initializer[0].raw_data = bytes(W.nbytes)
    assert_allclose(model(X), X @ W, atol=1e-4)


def test_external_data(tmp_path):
    assert_is_linear(save_with_external_data(tmp_path))


def test_external_data_linked_into_the_same_blobs_as_the_model(tmp_path):
    save_with_external_data(tmp_path / "blobs")
    (tmp_path / "snapshot").mkdir()
    for name in ("model.onnx", "weights.bin"):
        (tmp_path / "snapshot" / name).symlink_to(tmp_path / "blobs" / name)
    assert_is_linear(tmp_path / "snapshot" / "model.onnx")


@pytest.mark.parametrize("route", ["relative", "absolute", "link"])
def test_external_data_outside_the_folder_is_refused(tmp_path, route):
    outside = tmp_path / "outside.bin"
    outside.write_bytes(W.tobytes())
    location = {"relative": "../outside.bin", "absolute": str(outside), "link": "link.bin"}[route]
    path = save_with_external_data(tmp_path / "model", location=location)
    (path.parent / "link.bin").symlink_to(outside)
    with pytest.raises(dmlx.Error, match="of tensor 'w' lies outside the model's folder"):
        dmlx.from_onnx(path, device="cpu")


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "gone.bin"}, "'gone.bin' of tensor 'w' is missing"),
        ({"location": "."}, "is missing"),
        ({"offset": "8"}, "is truncated"),
        ({"length": str(2**60)}, "is truncated"),
        ({"offset": "-4"}, "invalid offset"),
        ({"length": "16"}, "tensor 'w' is damaged"),
    ],
)
def test_bad_external_data(tmp_path, entries, message):
    with pytest.raises(dmlx.Error, match=message):
        dmlx.from_onnx(save_with_external_data(tmp_path, **entries), device="cpu")


def test_external_data_needs_a_path(tmp_path):
    with pytest.raises(dmlx.Error, match="pass the model's path"):
        dmlx.from_onnx(save_with_external_data(tmp_path).read_bytes(), device="cpu")


@pytest.mark.parametrize("data", [b"", b"version https://git-lfs.github.com/spec/v1\n", b"PK\3\4"])
def test_a_file_of_another_kind(tmp_path, data):
    (tmp_path / "other.onnx").write_bytes(data)
    with pytest.raises(dmlx.Error, match=r"other\.onnx' is not an ONNX model"):
        dmlx.from_onnx(tmp_path / "other.onnx", device="cpu")


def test_a_truncated_file():
    data = linear().SerializeToString()
    for length in [*range(0, len(data) - 80, 997), *range(len(data) - 80, len(data) - 12)]:
        with pytest.raises(dmlx.Error, match="truncated"):
            dmlx.from_onnx(data[:length], device="cpu")


def test_a_missing_file_or_another_object(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.onnx"):
        dmlx.from_onnx(tmp_path / "absent.onnx", device="cpu")
    with pytest.raises(dmlx.Error, match="a ModelProto or an ONNXProgram, not GraphProto"):
        dmlx.from_onnx(linear().graph, device="cpu")


def test_a_damaged_file_runs_or_raises_a_dmlx_error():
    text = """g (float[2, 3] x) => (float[3, 2] y) {
        s = Constant <value_ints = [3, 2]> ()
        a = Gemm <transB = 1> (x, w)
        b = Softmax <axis = 1> (a)
        y = Reshape(b, s)
    }"""
    data = parse(text, w=normal(3, 3)).SerializeToString()
    rng, refused = np.random.default_rng(0), 0
    for _ in range(1500):
        damaged = bytearray(data)
        damaged[rng.integers(len(data))] = rng.integers(rng.choice([8, 256]))
        try:
            dmlx.from_onnx(damaged, device="cpu")(normal(2, 3))
        except dmlx.Error:
            refused += 1
    assert 0 < refused < 1500


def test_one_error_lists_every_unsupported_part():
    text = """g (float[2] x, string[1] words) => (float[2] y) {
        [mystery] a = local.Mystery(x)
        [text] b = TfIdfVectorizer(a)
        [narrow] c = Cast <to = 17> (b)
        [outer] y = local.Outer(c)
        [unused] z = Multinomial(x)
    }
    function Outer (p) => (q) { [inner] q = MaxRoiPool(p, p) }"""
    with pytest.raises(dmlx.UnsupportedError) as caught:
        load(text, opset=19)
    assert str(caught.value).splitlines()[1:] == [
        "  input 'words': dmlx has no element type string: tokenise before the model",
        "  local::Mystery 'mystery': no such operator",
        "  TfIdfVectorizer 'text': dmlx leaves out strings: tokenise before the model",
        "  Cast 'narrow': dmlx has no element type float8e4m3fn",
        "  MaxRoiPool 'inner': this operator is not implemented",
    ]


def test_refusals_that_need_shapes_are_listed_together_too():
    model = load(
        """g (float[2] x) => (float[2] y) {
            [first] a = LpNormalization <p = 3> (x)
            [second] b = Dropout(x, , training)
            y = Add(a, b)
        }""",
        training=True,
    )
    with pytest.raises(dmlx.UnsupportedError, match=r"(?s)'first': p is 3.*'second': dropping"):
        model(normal(2))


@pytest.mark.parametrize(("opset", "message"), [(6, "older than 7"), (999, "newer than")])
def test_opsets_out_of_range(opset, message):
    with pytest.raises(dmlx.UnsupportedError, match=message):
        load("g (float[2] x) => (float[2] y) { y = Add(x, x) }", opset)


def test_another_domain_numbers_its_own_opsets():
    proto = parse("g (float[2] x) => (float[2] y) { y = local.Mystery(x) }")
    proto.opset_import[1].version = 1000
    with pytest.raises(dmlx.UnsupportedError, match="local::Mystery 'y': no such operator"):
        dmlx.from_onnx(proto, device="cpu")


def test_nodes_in_any_order():
    model = load("g (float[2] x) => (float[2] y) { y = Add(a, b) b = Abs(a) a = Neg(x) }")
    assert_array_equal(model([1.0, -2.0]), [0, 4])


@pytest.mark.parametrize(
    ("nodes", "message"),
    [("y = Add(x, a) a = Neg(y)", "has a cycle"), ("y = Add(x, a)", "'a', which nothing defines")],
)
def test_broken_graphs(nodes, message):
    with pytest.raises(dmlx.Error, match=message):
        load(f"g (float[2] x) => (float[2] y) {{ {nodes} }}")


def test_a_sparse_initializer():
    proto = parse("g (float[2, 2] x) => (float[2, 2] y) { y = Add(x, w) }")
    values = onnx.numpy_helper.from_array(np.float32([5, 7]), "w")
    indices = onnx.numpy_helper.from_array(np.int64([[0, 1], [1, 0]]))
    proto.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [2, 2]))
    assert_array_equal(dmlx.from_onnx(proto, device="cpu")(np.ones((2, 2))), [[1, 6], [8, 1]])
