"""Has Python's garbage collector run less often while commits are worked on in bulk.

At its default it walks each batch again and again, which takes a fifth of the time and finds nothing.
"""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_THRESHOLD = 100_000

_lock = threading.Lock()
_original_thresholds: list[int] = []
"""The application's own threshold, once for each block that is under way."""


@contextmanager
def raised_gc_threshold() -> Iterator[None]:
    """Raise the collector's threshold for a block. The last of any overlapping blocks puts it back."""
    with _lock:
        _original_thresholds.append(
            _original_thresholds[0] if _original_thresholds else gc.get_threshold()[0]
        )
        if 0 < _original_thresholds[0] < _THRESHOLD:
            gc.set_threshold(_THRESHOLD)
    try:
        yield
    finally:
        with _lock:
            original = _original_thresholds.pop()
            if not _original_thresholds and gc.get_threshold()[0] == _THRESHOLD:
                gc.set_threshold(original)
