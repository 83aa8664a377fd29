"""What a source implements, beyond `wowquery.Source`, to have another library's log followed."""

from wowquery.model.source import Connector, Reading, Rereadable
from wowquery.sources.numbered import Counter, NumberedLog, NumberedSource

__all__ = ["Connector", "Counter", "NumberedLog", "NumberedSource", "Reading", "Rereadable"]
