"""Checks that a device gives right answers: all for `dmlx doctor`, a few on first use."""
