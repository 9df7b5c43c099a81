"""Each engine's way to load a file for sizes that it is not told."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .. import engines
from ..case import DMLX, Settings
from .catalogue import Arrays, Job

ONNXRUNTIME, OPENVINO = PEERS = ("onnxruntime", "openvino")


@dataclass(frozen=True)
class Loaded:
    inputs: list[str]
    call: Callable[[Arrays], Arrays]  # the outputs stay valid through the next call
    statistics: Callable[[], Any] = lambda: None


def _dmlx(job: Job, settings: Settings) -> Loaded:
    model = engines.dmlx_model(settings, job.model.onnx, job.precision)
    names = list(model.outputs)
    return Loaded(
        list(model.inputs),
        lambda inputs: dict(zip(names, model.run(inputs), strict=True)),
        lambda: model.statistics,
    )


def _onnxruntime(job: Job, settings: Settings) -> Loaded:
    session = engines.onnxruntime_session(settings, job.model.onnx)
    names = [output.name for output in session.get_outputs()]
    return Loaded(
        [port.name for port in session.get_inputs()],
        lambda inputs: dict(zip(names, session.run(names, inputs), strict=True)),
    )


def _openvino(job: Job, settings: Settings) -> Loaded:
    model = engines.openvino_model(settings, job.model.onnx)
    names = [output.names for output in model.outputs]
    # Two requests take turns, so that one can read a cache from the other's outputs uncopied.
    requests = itertools.cycle([model.create_infer_request() for _ in range(2)])

    def call(inputs: Arrays) -> Arrays:
        outputs = next(requests).infer(inputs, share_inputs=True, share_outputs=True)
        pairs = zip(names, outputs.to_tuple(), strict=True)
        return {name: value for aliases, value in pairs for name in aliases}

    return Loaded([name for port in model.inputs for name in port.names], call)


LOADERS = {DMLX: _dmlx, ONNXRUNTIME: _onnxruntime, OPENVINO: _openvino}
