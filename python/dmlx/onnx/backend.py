"""ONNX's standard backend interface. The module itself serves as a backend, as does `Backend`.

A device is "CPU", which is ONNX's name for dmlx's "cpu", a dmlx device id such as "vulkan:0", or a
`dmlx.Device`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, defs, helper
from onnx.backend import base

from .._errors import Error, UnsupportedError
from .._runtime.device import Device
from ._model import Model
from ._reader import read_model
from ._schemas import NEWEST_OPSET

__all__ = [
    "Backend",
    "BackendRep",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]


def _open(device: Device | str) -> Device:
    return device if isinstance(device, Device) else Device(device.lower())


class BackendRep(base.BackendRep):
    """A model that is ready to run. `model` is the `dmlx.onnx.Model` behind it."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._outputs = base.namedtupledict("Outputs", list(model.outputs))

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Runs on a list, a dict or a lone array. The result is indexed by position or by name."""
        is_lone = not isinstance(inputs, Mapping | list | tuple)
        return self._outputs(*self.model.run([inputs] if is_lone else inputs))


class Backend(base.Backend):
    """Runs ONNX models and single nodes with dmlx."""

    @classmethod
    def supports_device(cls, device: Device | str) -> bool:
        """Whether this machine has the device."""
        try:
            _open(device)
        except Error:
            return False
        return True

    @classmethod
    def is_compatible(cls, model: ModelProto, device: Device | str = "CPU", **kwargs: Any) -> bool:
        """Whether the device exists and dmlx has all the model's operators and types."""
        try:
            read_model(model)
        except UnsupportedError:
            return False
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: ModelProto, device: Device | str = "CPU", **kwargs: Any) -> BackendRep:
        """Loads a model. Of the keyword arguments, it reads `precision`, `tune` and `weights`."""
        options = {
            name: kwargs[name] for name in ("precision", "tune", "weights") if name in kwargs
        }
        return BackendRep(Model(model, _open(device), **options))

    @classmethod
    def run_node(
        cls,
        node: NodeProto,
        inputs: Any,
        device: Device | str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Runs one node, in the opset `opset_version` or else the newest."""
        if not isinstance(inputs, Mapping):
            inputs = dict(zip(filter(None, node.input), inputs, strict=True))
        arrays = {name: np.asarray(value) for name, value in inputs.items()}
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in arrays.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = kwargs.pop("opset_version", min(NEWEST_OPSET, defs.onnx_opset_version()))
        model = helper.make_model(
            helper.make_graph([node], "node", declared, outputs),
            opset_imports=[helper.make_opsetid(node.domain, opset)],
        )
        return cls.prepare(model, device, **kwargs).run(arrays)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
