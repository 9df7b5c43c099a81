"""The command's exit statuses."""

from enum import IntEnum


class Status(IntEnum):
    SUCCESS = 0
    WRONG_ANSWER = 1
    BAD_INPUT = 2  # argparse's own, for a bad command line
    CANNOT_RUN = 3  # no such device, an unsupported operator, no memory or a missing package
    INTERRUPTED = 130
    BROKEN_PIPE = 141
