"""The exceptions, and what else ONNX Runtime's extension module shares with the package."""

# ruff: noqa: F401
from .._environment import set_default_logger_severity, set_default_logger_verbosity
from .._errors import (
    EPFail,
    Fail,
    InvalidArgument,
    InvalidGraph,
    InvalidProtobuf,
    NoSuchFile,
    NotImplemented,
    RuntimeException,
)
from .._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from .._providers import get_all_providers, get_available_providers, get_device
from .._session import ModelMetadata, NodeArg
