"""Describes a workload, or kind of data, so that any row can be measured on it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

from pydantic import BaseModel, TypeAdapter

from wowquery import AggregateType, Commit


@dataclass(frozen=True, kw_only=True)
class Workload:
    """A model, its commits, and the fields that reads use.

    Reads fix a tenant and the text field `key`, and take a range of `rank`, by which they sort. Sums add up
    the float field `amount` for each `key`. Every side indexes (key, rank) and (key, amount).
    """

    name: str
    commits: Callable[[int], Iterator[Commit]]
    """That many aggregates, each as one commit, the same on every run."""
    events: Sequence[type]
    evolve: Callable[[Any, Any], Any]
    state: type
    masked_state: type
    masked_field: str
    pydantic_state: type[BaseModel]
    masked_pydantic_state: type[BaseModel]
    """It masks by hand what `masked_state` marks."""
    key: str
    rank: str
    rank_type: type
    amount: str

    @cached_property
    def model(self) -> AggregateType[Any]:
        return self._model(self.state, self.evolve)

    def model_with(self, state: type) -> AggregateType[Any]:
        """The same model with another class of the same shape, so it reads the rows that are loaded."""
        own, other = TypeAdapter[Any](self.state), TypeAdapter[Any](state)

        def evolve(before: object, event: object) -> Any:
            after = self.evolve(before and own.validate_python(other.dump_python(before)), event)
            return other.validate_python(own.dump_python(after))

        return self._model(state, evolve)

    def state_after(self, commit: Commit) -> Any:
        return reduce(self.evolve, commit.events, None)

    def document_of(self, commit: Commit, state: object) -> dict[str, Any]:
        """The fields of an aggregate, for a peer that keeps documents."""
        return {
            "tenant_id": commit.tenant,
            "aggregate_id": commit.id,
            "version": 1,
            "first_event_time": commit.time,
            "last_event_time": commit.time,
            "state": self.pydantic_state.model_validate(state, from_attributes=True),
        }

    def _model(self, state: type, evolve: Callable[[Any, Any], Any]) -> AggregateType[Any]:
        indexes = [[f"state.{self.key}", f"state.{then}"] for then in (self.rank, self.amount)]
        # Its variants share one generation, and the mark of one must not stay on the others.
        shared: dict[str, Any] = {"track_code": False, "not_sensitive": [self.masked_field]}
        return AggregateType(
            f"bench.{self.name}", state=state, events=self.events, evolve=evolve, indexes=indexes, **shared
        )


def last_four(text: str | None) -> str | None:
    """As `Sensitive(keep_suffix=4)` masks text that is longer than that."""
    return text and text[-4:].rjust(len(text), "*")
