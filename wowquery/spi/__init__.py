"""The interface for plugins: `spi.store`, `spi.plan`, `spi.source` and `spi.engine`.

Here are the classes to extend for a store and for a source.
"""

from wowquery.spi.source import NumberedSource
from wowquery.spi.store import Store

__all__ = ["NumberedSource", "Store"]
