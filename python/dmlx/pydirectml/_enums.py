"""The enumerations, with the values that DirectML gives them."""

from enum import IntEnum, IntFlag
from typing import TypeVar

from .._errors import ArgumentError

_Enum = TypeVar("_Enum", bound=IntEnum | IntFlag)


class TensorDataType(IntEnum):
    """The type of the elements."""

    UNKNOWN = 0
    FLOAT32 = 1
    FLOAT16 = 2
    UINT32 = 3
    UINT16 = 4
    UINT8 = 5
    INT32 = 6
    INT16 = 7
    INT8 = 8
    FLOAT64 = 9
    UINT64 = 10
    INT64 = 11


class TensorFlags(IntEnum):
    """An input that is OWNED_BY_DML is compiled into the model as a weight."""

    NONE = 0
    OWNED_BY_DML = 1


class MatrixTransform(IntEnum):
    """What `gemm` does to an operand first."""

    NONE = 0
    TRANSPOSE = 1


class RecurrentNetworkDirection(IntEnum):
    """The order in which `gru` reads the steps."""

    FORWARD = 0
    BACKWARD = 1
    BIDIRECTIONAL = 2


class OutputOptions(IntEnum):
    """Which results `gru` gives."""

    Both = 0
    Sequence = 1
    Single = 2


class ConvolutionMode(IntEnum):
    """CONVOLUTION flips the kernel; neural networks use CROSS_CORRELATION."""

    CONVOLUTION = 0
    CROSS_CORRELATION = 1


class ConvolutionDirection(IntEnum):
    """BACKWARD is the transposed convolution."""

    FORWARD = 0
    BACKWARD = 1


class InterpolationMode(IntEnum):
    """How `up_sample_2d` fills in pixels."""

    NEAREST_NEIGHBOR = 0
    LINEAR = 1


class PaddingMode(IntEnum):
    """How `padding` extends a tensor."""

    CONSTANT = 0
    EDGE = 1
    REFLECTION = 2


class ExecutionFlags(IntFlag):
    """Options for `GraphBuilder.build`."""

    NONE = 0
    ALLOW_HALF_PRECISION_COMPUTATION = 1
    DISABLE_META_COMMANDS = 2
    DESCRIPTORS_VOLATILE = 4


OperatorType = IntEnum(
    "OperatorType",
    """
    INVALID ELEMENT_WISE_IDENTITY ELEMENT_WISE_ABS ELEMENT_WISE_ACOS ELEMENT_WISE_ADD
    ELEMENT_WISE_ASIN ELEMENT_WISE_ATAN ELEMENT_WISE_CEIL ELEMENT_WISE_CLIP ELEMENT_WISE_COS
    ELEMENT_WISE_DIVIDE ELEMENT_WISE_EXP ELEMENT_WISE_FLOOR ELEMENT_WISE_LOG
    ELEMENT_WISE_LOGICAL_AND ELEMENT_WISE_LOGICAL_EQUALS ELEMENT_WISE_LOGICAL_GREATER_THAN
    ELEMENT_WISE_LOGICAL_LESS_THAN ELEMENT_WISE_LOGICAL_NOT ELEMENT_WISE_LOGICAL_OR
    ELEMENT_WISE_LOGICAL_XOR ELEMENT_WISE_MAX ELEMENT_WISE_MEAN ELEMENT_WISE_MIN
    ELEMENT_WISE_MULTIPLY ELEMENT_WISE_POW ELEMENT_WISE_CONSTANT_POW ELEMENT_WISE_RECIP
    ELEMENT_WISE_SIN ELEMENT_WISE_SQRT ELEMENT_WISE_SUBTRACT ELEMENT_WISE_TAN
    ELEMENT_WISE_THRESHOLD ELEMENT_WISE_QUANTIZE_LINEAR ELEMENT_WISE_DEQUANTIZE_LINEAR
    ACTIVATION_ELU ACTIVATION_HARDMAX ACTIVATION_HARD_SIGMOID ACTIVATION_IDENTITY
    ACTIVATION_LEAKY_RELU ACTIVATION_LINEAR ACTIVATION_LOG_SOFTMAX ACTIVATION_PARAMETERIZED_RELU
    ACTIVATION_PARAMETRIC_SOFTPLUS ACTIVATION_RELU ACTIVATION_SCALED_ELU ACTIVATION_SCALED_TANH
    ACTIVATION_SIGMOID ACTIVATION_SOFTMAX ACTIVATION_SOFTPLUS ACTIVATION_SOFTSIGN
    ACTIVATION_TANH ACTIVATION_THRESHOLDED_RELU CONVOLUTION GEMM REDUCE AVERAGE_POOLING
    LP_POOLING MAX_POOLING ROI_POOLING SLICE CAST SPLIT JOIN PADDING VALUE_SCALE_2D UPSAMPLE_2D
    GATHER SPACE_TO_DEPTH DEPTH_TO_SPACE TILE TOP_K BATCH_NORMALIZATION
    MEAN_VARIANCE_NORMALIZATION LOCAL_RESPONSE_NORMALIZATION LP_NORMALIZATION RNN LSTM GRU
    ELEMENT_WISE_SIGN ELEMENT_WISE_IS_NAN ELEMENT_WISE_ERF ELEMENT_WISE_SINH ELEMENT_WISE_COSH
    ELEMENT_WISE_TANH ELEMENT_WISE_ASINH ELEMENT_WISE_ACOSH ELEMENT_WISE_ATANH ELEMENT_WISE_IF
    ELEMENT_WISE_ADD1 ACTIVATION_SHRINK MAX_POOLING1 MAX_UNPOOLING DIAGONAL_MATRIX SCATTER
    ONE_HOT RESAMPLE
    """,
    start=0,
)
OperatorType.__doc__ = "DirectML's operators. `FusedActivation` takes the activations among them."


def member(kind: type[_Enum], value: int) -> _Enum:
    try:
        return kind(value)
    except ValueError:
        raise ArgumentError(f"{value!r} is not a {kind.__name__}") from None
