"""Descriptions, bindings, devices, repeated runs and errors."""

import numpy as np
import pytest
from pydirectml_harness import assert_close, assert_same, described, run, uniform

import dmlx
import dmlx.pydirectml as dml
import standin
from fresh_process import run_python

FLOAT32, OWNED = dml.TensorDataType.FLOAT32, dml.TensorFlags.OWNED_BY_DML


@pytest.fixture
def builder():
    return dml.GraphBuilder(dml.Device(use_gpu=False))


def fields(desc):
    return desc.flags, desc.sizes, desc.strides, desc.total_tensor_size_in_bytes


def test_the_four_forms_of_a_description():
    interleaved = dml.TensorPolicy.interleaved_channel
    assert fields(dml.TensorDesc(dml.FLOAT16, [1, 3])) == (0, [1, 3], None, 8)
    assert fields(dml.TensorDesc(FLOAT32, [2, 3], [0, 2])) == (0, [2, 3], [0, 2], 20)
    assert fields(dml.TensorDesc(FLOAT32, [2, 3], None)) == (0, [2, 3], None, 24)
    nhwc = (OWNED, [2, 3, 4, 5], [60, 1, 15, 3], 480)
    assert fields(dml.TensorDesc(FLOAT32, OWNED, [2, 3, 4, 5], interleaved)) == nhwc
    named = {"flags": OWNED, "sizes": (2, 3, 4, 5), "tensor_policy": interleaved}
    assert fields(dml.TensorDesc(data_type=FLOAT32, **named)) == nhwc
    full = dml.TensorDesc(FLOAT32, OWNED, [2], [3], 64, 16)
    assert fields(full) == (OWNED, [2], [3], 64)
    assert (full.data_type, full.guaranteed_base_offset_alignment) == (FLOAT32, 16)
    assert repr(full) == "dml.TensorDesc of type 1 and shape [2] with flags 1"


def test_enumerations_have_directml_values_and_module_names():
    assert (int(dml.INT64), int(dml.ACTIVATION_RELU), int(dml.RESAMPLE)) == (11, 44, 96)
    assert dml.FORWARD is dml.ConvolutionDirection.FORWARD
    assert dml.NONE is dml.ExecutionFlags.NONE


def test_tensor_data_is_a_float32_buffer():
    view = memoryview(dml.TensorData([[1, 2, 3]]))
    assert (view.format, view.tolist()) == ("f", [[1, 2, 3]])


def test_the_device_follows_use_gpu_and_the_environment(monkeypatch):
    monkeypatch.setenv("DMLX_DEVICE", "no such device")
    assert repr(dml.Device(False, True)) == "dml.Device on CPU"
    with pytest.raises(dmlx.Error, match="no such device"):
        dml.Device()


@pytest.mark.backends("vulkan")
def test_a_missing_debug_layer_is_only_a_warning(device):
    code = """
        import dmlx.pydirectml as dml, warnings
        with warnings.catch_warnings(record=True) as caught:
            print(dml.Device(True, True), *[warning.message for warning in caught])
    """
    output = run_python(code, DMLX_DEVICE=device.info.id, VK_LOADER_LAYERS_DISABLE="~all~")
    assert output.startswith("dml.Device on GPU running without the debug layer")


def test_a_model_is_compiled_again_only_for_new_weights(device, monkeypatch):
    compiled, compile_graph = [], dmlx.Graph.compile
    monkeypatch.setattr(
        dmlx.Graph, "compile", lambda *a, **k: compiled.append(a) or compile_graph(*a, **k)
    )
    target = dml.Device(device=device)
    builder = dml.GraphBuilder(target)
    w = dml.input_tensor(builder, 2, dml.TensorDesc(FLOAT32, OWNED, [2]))
    x = dml.input_tensor(builder, 0, dml.TensorDesc(FLOAT32, [2]))
    dml.input_tensor(builder, 1, dml.TensorDesc(FLOAT32, [9]))
    y = x * w
    model = builder.build(dml.DISABLE_META_COMMANDS | dml.DESCRIPTORS_VOLATILE, [y])

    def product(values, weights):
        [result] = target.compute(model, [dml.Binding(x, values), None, weights], [y])
        return result

    weights = np.float32([10, 20])
    binding = dml.Binding(w, weights)
    weights[:] = 0
    first = product([1, 2], binding)
    assert product([3, 4], binding).tolist() == [30, 80]
    assert product([5, 6], dml.Binding(w, [10, 20])).tolist() == [50, 120]
    assert len(compiled) == 1
    assert product([1, 2], dml.Binding(w, [-1, -2])).tolist() == [-1, -4]
    assert len(compiled) == 2
    assert first.tolist() == [10, 40]


@pytest.mark.backends("directml")
def test_a_model_outlives_a_lost_device(device):
    lost = dml.Device(device=device)
    builder = dml.GraphBuilder(lost)
    x = tensor(builder, 2)
    y = -x
    arguments = (builder.build(dml.NONE, [y]), [dml.Binding(x, [1, 2])], [y])
    lost.compute(*arguments)
    standin.remove_devices()
    with pytest.raises(dmlx.DeviceLostError):
        lost.compute(*arguments)
    [result] = dml.Device(device=dmlx.Device(device.info.id)).compute(*arguments)
    assert result.tolist() == [-1, -2]


def test_half_precision_may_be_allowed(device):
    target = dml.Device(device=device)
    builder = dml.GraphBuilder(target)
    data = uniform(1, 1, 8, 8)
    x = dml.input_tensor(builder, 0, described(data))
    y = dml.gemm(x, x)
    model = builder.build(dml.ALLOW_HALF_PRECISION_COMPUTATION, [y])
    [actual] = target.compute(model, [dml.Binding(x, data)], [y])
    assert actual.dtype == np.float32
    np.testing.assert_allclose(actual, data @ data, atol=8 * np.finfo(np.float16).eps)


def test_data_of_any_type_layout_and_shape_is_converted(device):
    x = uniform(3, 4)
    for data in (x.astype(">f8"), np.asfortranarray(x), x.ravel().tolist()):
        assert_close(run(device, dml.activation_relu, (described(x), data)), np.maximum(x, 0))


@pytest.mark.parametrize("dtype", [np.uint32, np.float16])
def test_other_types_may_be_bound_as_values_or_disguised_as_float32(device, dtype):
    values = np.array([1, 2, 3, 1000], dtype)
    for data in (values.tolist(), values.view(np.float32)):
        assert_same(run(device, lambda v: v + v, (described(values), data)), 2 * values)


def test_float16_with_an_odd_number_of_elements(device):
    assert_same(run(device, lambda v: v * 2, np.float16([1, 2, 3])), np.float16([2, 4, 6]))


def tensor(builder, *sizes, data_type=FLOAT32):
    return dml.input_tensor(builder, 0, dml.TensorDesc(data_type, sizes))


MISTAKES = {
    "a size": lambda b: dml.TensorDesc(FLOAT32, [2, 0]),
    "differ in length": lambda b: dml.TensorDesc(FLOAT32, [2, 2], [1]),
    "99 is not a TensorDataType": lambda b: dml.TensorDesc(99, [1]),
    "cannot bind 5 elements": lambda b: dml.Binding(tensor(b, 2, 3), np.zeros(5)),
    "without changing its values": lambda b: dml.Binding(tensor(b, 1, data_type=dml.UINT32), [-1]),
    "cannot bind data of type": lambda b: dml.Binding(tensor(b, 1), ["one"]),
    r"add: the sizes \[2\] and \[1\] differ": lambda b: dml.add(tensor(b, 2), tensor(b, 1)),
    "one type, not FLOAT32, INT32": lambda b: tensor(b, 2) * tensor(b, 2, data_type=dml.INT32),
    "expected an Expression, not ndarray": lambda b: dml.activation_relu(np.zeros(2)),
    "different GraphBuilders": lambda b: (
        tensor(b, 2) + tensor(dml.GraphBuilder(dml.Device(False)), 2)
    ),
    "is empty": lambda b: -dml.max_pooling(tensor(b, 1, 1, 2, 2), [2, 2]).indices,
    "reinterpret: .* spans 12 bytes": lambda b: dml.reinterpret(tensor(b, 2), FLOAT32, [3], None),
    "slice: a window": lambda b: dml.slice(tensor(b, 4), [2], [3], [1]),
    "convolution: .* input channels": lambda b: dml.convolution(
        tensor(b, 1, 3, 4, 4), tensor(b, 2, 2, 1, 1)
    ),
    "strides needs 2 values": lambda b: dml.max_pooling(tensor(b, 1, 1, 4, 4), [2, 2], [2]),
    "GEMM cannot be a fused activation": lambda b: dml.FusedActivation(dml.GEMM),
    "gru: needs 2 activations": lambda b: dml.gru(*[tensor(b, 1, 1, 3, 1)] * 3),
    "one or more outputs": lambda b: b.build(dml.NONE, []),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_refused_at_its_line(builder, message):
    with pytest.raises(dmlx.Error, match=message):
        MISTAKES[message](builder)


def test_compute_refuses_the_wrong_bindings_and_outputs(builder):
    target, x, other = dml.Device(False), tensor(builder, 2), tensor(builder, 3)
    y = -x
    model = builder.build(dml.NONE, [y])
    with pytest.raises(dmlx.Error, match="input 0 has no Binding"):
        target.compute(model, [], [y])
    with pytest.raises(dmlx.ShapeError, match="Binding 0 holds 12"):
        target.compute(model, [dml.Binding(other, [1, 2, 3])], [y])
    with pytest.raises(dmlx.Error, match="the outputs that were given to build"):
        target.compute(model, [dml.Binding(x, [1, 2])], [x])
