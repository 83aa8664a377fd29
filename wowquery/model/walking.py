"""Walks over shapes."""

from collections.abc import Callable, Iterator

from wowquery.model.shapes import Either, ListOf, MapOf, Object, Shape


def parts(shape: Shape) -> list[Shape]:
    match shape:
        case Object(named) | Either(named):
            return list(named.values())
        case ListOf(inner) | MapOf(inner):
            return [inner]
    return []


def reachable(shape: Shape, enters: Callable[[Shape], bool] = lambda part: True) -> Iterator[Shape]:
    """The shape and all that a value of it may hold, through recursive references too."""
    pending, seen = [shape], {shape}
    while pending:
        yield (current := pending.pop())
        fresh = [part for part in parts(current) if part not in seen and enters(part)]
        seen.update(fresh)
        pending += fresh


def walk(shape: Shape, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Shape]]:
    """Each shape with the members' names that lead to it. It stops at a recursive reference."""
    yield path, shape
    if not isinstance(shape, Object):
        for part in parts(shape):
            yield from walk(part, path)
    elif not shape.recursive:
        for name, member in shape.members.items():
            yield from walk(member, (*path, name))
