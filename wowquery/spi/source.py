"""What the author of a source needs beyond `wowquery.Source`, the three methods that every source has.

- For a log whose entries are numbered, write a `NumberedLog` and wrap it in a `NumberedSource`. Add a
  `GapLookup` if numbers can be committed out of order, and a `Counter` if the newest entry may be deleted.
- If the source holds connections, give the model a `Connector` in its place. It can call
  `NumberedSource.check`, so that a wrong declaration stops the start.
- To have it read again when its settings or code change, give it a method `reading(model)` that returns a
  `Reading`. The source must then be `Rereadable`.

`docs/writing-a-source.md` has examples.
"""

from wowquery.model.source import Connector, Reading, Rereadable
from wowquery.sources.numbered import Counter, Gap, GapLookup, NumberedLog, NumberedSource

__all__ = [
    "Connector",
    "Counter",
    "Gap",
    "GapLookup",
    "NumberedLog",
    "NumberedSource",
    "Reading",
    "Rereadable",
]
