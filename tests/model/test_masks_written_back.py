from dataclasses import dataclass, replace
from typing import Annotated

import pydantic
import pytest

from wowquery import AggregateType, InvalidCommit, Sensitive
from wowquery.testing import memory_plane

Phone = Annotated[str, Sensitive(keep_suffix=4)]


@dataclass
class Customer:
    phone: Phone
    note: str = ""


class Edited(pydantic.BaseModel):
    phone: str
    note: str = ""


class Moved(pydantic.BaseModel):
    number: str


class Listed(pydantic.BaseModel):
    others: Annotated[dict[str, list[str]], Sensitive()]


class Forgotten(pydantic.BaseModel): ...


def evolve(customer, event):
    match event:
        case Edited():
            return Customer(event.phone, event.note)
        case Moved():
            return Customer(event.number)
        case Forgotten():
            return replace(customer, phone="***")
    return customer


customers = AggregateType(
    "crm.customer", state=Customer, events=[Edited, Moved, Listed, Forgotten], evolve=evolve
)


@pytest.fixture
async def plane():
    async with memory_plane([customers]) as plane:
        await plane.append(customers, 1, [Edited(phone="5550001234")])
        yield plane


@pytest.mark.parametrize("id", [1, "another"])
@pytest.mark.parametrize(
    ("event", "path"),
    [
        (lambda seen: Edited(phone=seen), "Edited.phone"),
        (lambda seen: Moved(number=seen), "state.phone"),
    ],
)
async def test_a_mask_that_pydantic_made_plain_text_is_not_stored(plane, id, event, path):
    seen = (await plane.api.trusted().snapshots(customers).get(1)).state.phone
    with pytest.raises(InvalidCommit, match=rf"{path}: .* plane\.load"):
        await plane.append(customers, id, [event(seen)])
    assert [commit.version async for commit, _ in plane.commits(customers)] == [1]


@pytest.mark.parametrize("others", [{"home": ["a", "***"]}, {"****2": []}])
async def test_a_mask_inside_a_list_or_as_a_key_is_not_stored(plane, others):
    with pytest.raises(InvalidCommit, match=r"Listed\.others"):
        await plane.append(customers, 1, [Listed(others=others)])


async def test_other_stars_are_stored(plane):
    await plane.append(customers, 1, [Edited(phone="*31#5550001234", note="******1234")])
    await plane.append(customers, 1, [Forgotten()])
    await plane.append(customers, 1, [Listed(others={"a*": ["*b"]})])
    assert (await plane.load(customers, 1)).state == Customer("***", "******1234")
