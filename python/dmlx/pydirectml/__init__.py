"""The API of Microsoft's PyDirectML, on any dmlx backend.

Replace `import pydirectml as dml` by `import dmlx.pydirectml as dml`.
"""

from ._activations import (
    FusedActivation,
    activation_identity,
    activation_linear,
    activation_relu,
    activation_sigmoid,
    activation_soft_max,
    activation_tanh,
)
from ._arithmetic import (
    add,
    batch_normalization,
    divide,
    gemm,
    local_response_normalization,
    mean_variance_normalization,
    multiply,
    subtract,
    value_scale_2d,
)
from ._enums import (
    ConvolutionDirection,
    ConvolutionMode,
    ExecutionFlags,
    InterpolationMode,
    MatrixTransform,
    OperatorType,
    OutputOptions,
    PaddingMode,
    RecurrentNetworkDirection,
    TensorDataType,
    TensorFlags,
)
from ._expression import Expression
from ._model import Binding, Device, GraphBuilder, Model, input_tensor
from ._movement import Size2D, gather, join, padding, reinterpret, slice, up_sample_2d
from ._recurrent import GRUOutputs, gru
from ._tensors import Dimensions, TensorData, TensorDesc, TensorPolicy
from ._windows import MaxPoolingOutputs, average_pooling, convolution, max_pooling

__all__ = [
    "Binding",
    "ConvolutionDirection",
    "ConvolutionMode",
    "Device",
    "Dimensions",
    "ExecutionFlags",
    "Expression",
    "FusedActivation",
    "GRUOutputs",
    "GraphBuilder",
    "InterpolationMode",
    "MatrixTransform",
    "MaxPoolingOutputs",
    "Model",
    "OperatorType",
    "OutputOptions",
    "PaddingMode",
    "RecurrentNetworkDirection",
    "Size2D",
    "TensorData",
    "TensorDataType",
    "TensorDesc",
    "TensorFlags",
    "TensorPolicy",
    "activation_identity",
    "activation_linear",
    "activation_relu",
    "activation_sigmoid",
    "activation_soft_max",
    "activation_tanh",
    "add",
    "average_pooling",
    "batch_normalization",
    "convolution",
    "divide",
    "gather",
    "gemm",
    "gru",
    "input_tensor",
    "join",
    "local_response_normalization",
    "max_pooling",
    "mean_variance_normalization",
    "multiply",
    "padding",
    "reinterpret",
    "slice",
    "subtract",
    "up_sample_2d",
    "value_scale_2d",
]

# As in PyDirectML, the enumerations' members are names of the module too, and the last one wins.
_MEMBERS = {
    name: value
    for enumeration in (
        TensorDataType,
        TensorFlags,
        MatrixTransform,
        RecurrentNetworkDirection,
        ConvolutionMode,
        ConvolutionDirection,
        InterpolationMode,
        PaddingMode,
        ExecutionFlags,
        OperatorType,
    )
    for name, value in enumeration.__members__.items()
}
globals().update(_MEMBERS)
__all__ += list(_MEMBERS)
