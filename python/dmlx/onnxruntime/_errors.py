"""ONNX Runtime's exceptions, which applications catch by name. Each is also dmlx's own."""

from .. import _errors as own


class Fail(own.Error, RuntimeError):
    """A run was stopped, or a result is not there."""


class InvalidArgument(own.ArgumentError):
    """An input, an output or an option is wrong."""


class NoSuchFile(own.Error, FileNotFoundError):
    """The model's file is missing."""


class InvalidProtobuf(own.ArgumentError):
    """The model is damaged, or is no model."""


class NotImplemented(own.UnsupportedError):
    """dmlx cannot run the model, or honour an option."""


class RuntimeException(own.OutOfMemoryError):
    """A run ran out of memory."""


class EPFail(own.DeviceError):
    """The device is absent, or its driver failed."""


InvalidGraph = InvalidProtobuf

_COUNTERPARTS: dict[type[Exception], type[own.Error]] = {
    own.UnsupportedError: NotImplemented,
    own.OutOfMemoryError: RuntimeException,
    own.DeviceError: EPFail,
    FileNotFoundError: NoSuchFile,
}


def counterpart(error: Exception, default: type[own.Error]) -> own.Error:
    """`error` as ONNX Runtime would raise it."""
    kinds = (theirs for ours, theirs in _COUNTERPARTS.items() if isinstance(error, ours))
    return next(kinds, default)(str(error))
