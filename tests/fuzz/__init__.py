"""The random-graph tester. From tests/, run `python -m fuzz --help`."""
