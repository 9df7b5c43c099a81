"""What each backend is declared to refuse. Any other refusal fails, and so does a stale line.

A folder of tests keeps one name a line in refused/<backend>.txt, or in refused/all.txt.
"""

import functools
from pathlib import Path


@functools.cache
def declared(test_file, backend):
    lists = (Path(test_file).parent / "refused").glob("*.txt")
    texts = [path.read_text(encoding="utf-8") for path in lists if path.stem in ("all", backend)]
    return frozenset(line for text in texts for line in text.splitlines())
