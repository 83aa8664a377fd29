"""The interface for plugins: `spi.store`, `spi.plan` and `spi.source`. Here are the two classes to extend."""

from wowquery.spi.source import NumberedSource
from wowquery.spi.store import Store

__all__ = ["NumberedSource", "Store"]
