"""Works out what a query may have meant, where it names a reference wrongly or forgets to follow one.

`models` has the schemas of those that the reader's references may reach. A hint names no other.
"""

from collections.abc import Mapping

from wowquery.errors import nearest
from wowquery.model.schema.shapes import Schema
from wowquery.planning.fields import ResolvedField


def name_hint(schema: Schema, name: str, models: Mapping[str, Schema]) -> str:
    """Says what to write in place of a name that is none of a model's references."""
    own = [each.name for each in schema.references.values() if each.target in models]
    if (first := name.partition(".")[0]) in own:
        return f"include goes one reference deep, so name {first}, and read its targets with another query"
    referrers = {
        model.partition(".")[2]: f"{model} refers to it, so query that, or filter with "
        f'F.referrers("{model}", "{each.name}").any(...)'
        for model, other in models.items()
        for each in reversed(list(other.references.values()))
        if each.target == schema.model != model
    }
    hints = referrers | {each: f"the nearest is {each}" for each in own}
    if near := nearest(name, hints):
        return hints[near]
    if own:
        return f"it has {', '.join(own)}"
    return next(iter(referrers.values()), "mark a field of its state with Ref()")


def path_hint(base: ResolvedField, path: str, models: Mapping[str, Schema]) -> str:
    """Says how to follow a reference, if a path that led nowhere seems to be meant to go through one."""
    for each in base.schema.references.values():
        through = path.startswith((f"{each.path}.", f"state.{each.name}.", f"{each.name}."))
        if (through or path == "refs") and each.target in models:
            return f". The fields of {each.target} are under {base.via and f'{base.via}.'}refs.{each.name}"
    return ""
