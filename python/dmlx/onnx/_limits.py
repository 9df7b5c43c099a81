"""What a model may ask for. A file of a few bytes can describe any amount of work."""

from .._errors import UnsupportedError

MAX_NODES = 500_000  # after inlining functions and unrolling loops
MAX_ITERATIONS = 10_000  # of a loop that has to be unrolled
MAX_NESTING = 32  # functions and subgraphs within each other
MAX_TABLE_ELEMENTS = 1 << 27  # of all the tables that the importer computes, such as Ranges
MAX_READ_ELEMENTS = 4096  # of a computed tensor that is read as sizes, such as a shape
MAX_SIZES = 32  # a longer tensor of sizes is computed on the device


class LimitError(UnsupportedError):
    """Stops the import at once, where other refusals wait to be listed together."""


def check_limit(amount: float, limit: int, what: str) -> None:
    """Refuses an `amount` of `what` above `limit`."""
    if not amount <= limit:
        raise LimitError(f"{amount:,.0f} {what} exceed the limit of {limit:,}")
