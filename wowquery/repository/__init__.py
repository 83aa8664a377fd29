"""An aggregate type at run time: its log, its projections and its source, put together."""

from wowquery.repository.repository import Placement, Repository

__all__ = ["Placement", "Repository"]
