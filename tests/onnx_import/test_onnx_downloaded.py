"""The files that people download and that ONNX Runtime's tools make, against ONNX Runtime."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from against_runtime import session, with_float_activations
from benchmarks import cache
from benchmarks.jobs import catalogue
from onnxruntime import quantization

import dmlx

pytestmark = [pytest.mark.models, pytest.mark.backends("cpu", "vulkan")]

JOBS = {job.name: job for job in catalogue.ON_CPU}


def fetched(name):
    model = cache.Exported(name, catalogue.EXPORTER)
    assert not cache.fill([model], 1)
    return model.onnx


def check(device, job, path, reference, tolerance, count=3):
    model, calls, expected = dmlx.from_onnx(path, device), job.calls(), None
    for _ in range(count):
        feed = {name: x for name, x in calls.send(expected).items() if name in model.inputs}
        expected = dict(zip(model.outputs, reference.run(None, feed), strict=True))
        actual = job.answer(dict(zip(model.outputs, model.run(feed), strict=True)))
        wanted = job.answer(expected)
        assert actual.shape == wanted.shape
        error = np.linalg.norm(actual - wanted) / np.linalg.norm(wanted)
        print(f"relative error {error:.1e}")
        assert error <= tolerance
    assert model.statistics.translations == 1, model.statistics.reasons


@pytest.mark.parametrize(
    "name", ["sentences-optimized", "chat-genai", "speech-piper", "speech-kokoro"]
)
def test_float_models(device, name):
    path = fetched(JOBS[name].model.name)
    check(device, JOBS[name], path, session(path), JOBS[name].tolerance)


def test_the_int4_language_model(device):
    model = with_float_activations(fetched("smollm2-genai-int4"))
    check(device, JOBS["chat"], model, session(model), 1e-4)


def test_a_resnet_of_quantised_operators(device, tmp_path):
    path, samples = tmp_path / "resnet.onnx", itertools.islice(JOBS["images"].calls(), 2)
    quantization.quantize_static(
        fetched("resnet50"),
        path,
        SimpleNamespace(get_next=lambda: next(samples, None)),
        quantization.QuantFormat.QOperator,
        activation_type=quantization.QuantType.QUInt8,
        reduce_range=True,
    )
    # A value that rounds to the other level in one layer moves many in the next.
    check(device, JOBS["images"], path, session(path), 0.03, count=2)


@pytest.mark.filterwarnings("ignore::FutureWarning")  # from inside the exporter
def test_pytorchs_onnx_program(device):
    import torch

    layer, x = torch.nn.Linear(3, 2).eval(), torch.ones(4, 3)
    model = dmlx.from_onnx(torch.onnx.export(layer, (x,), dynamo=True), device)
    np.testing.assert_allclose(model(x), layer(x).detach(), atol=1e-6)
