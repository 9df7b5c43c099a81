"""The exceptions. Each derives from `Error` and from the fitting built-in."""


class Error(Exception):
    """The base of dmlx's exceptions."""


class ArgumentError(Error, ValueError):
    """An argument is wrong in something other than its shape or type."""


class ShapeError(Error, ValueError):
    """Shapes or axes do not fit together."""


class DTypeError(Error, TypeError):
    """An element type is not allowed here, or a conversion would lose values."""


class CallError(ArgumentError, TypeError):
    """A call has missing, repeated or unknown arguments, which Python makes a TypeError."""


class GuardError(ArgumentError):
    """A Program was built on a decision that does not hold for this call's sizes or values."""


class UnsupportedError(Error, NotImplementedError):
    """The request is valid, but the device or dmlx cannot carry it out."""


class OutOfMemoryError(Error, MemoryError):
    """The device or the host has too little memory. The device stays usable."""


class DeviceError(Error, RuntimeError):
    """A device is absent, or its driver failed."""


class DeviceLostError(DeviceError):
    """The device was reset or removed. Open a new Device, and compile again."""
