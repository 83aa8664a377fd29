"""Has Python's garbage collector run less often while commits are worked on in bulk.

At its default it walks each batch again and again, which takes a fifth of the time and finds nothing.
"""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_THRESHOLD = 100_000

_lock = threading.Lock()
_before: list[int] = []
"""The application's own threshold, once for each piece of work that is under way."""


@contextmanager
def fewer_collections() -> Iterator[None]:
    with _lock:
        _before.append(_before[0] if _before else gc.get_threshold()[0])
        if 0 < _before[0] < _THRESHOLD:
            gc.set_threshold(_THRESHOLD)
    try:
        yield
    finally:
        with _lock:
            own = _before.pop()
            if not _before and gc.get_threshold()[0] == _THRESHOLD:
                gc.set_threshold(own)
