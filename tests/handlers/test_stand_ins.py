import contextlib
import copy
import dataclasses
import json
import re
from enum import Enum
from typing import Annotated, Literal, NamedTuple, TypedDict

import pydantic
import pytest

from tests.model.models import KINDS, define
from wowquery import AggregateType, HandlerFailed, ModelError, Sensitive
from wowquery.testing import memory_plane

Email = Annotated[str, Sensitive(keep_prefix=1)]
Debt = Annotated[int | None, Sensitive()]


class Tier(Enum):
    GOLD = "gold"


class Limits(TypedDict):
    debt: Debt


class Login(NamedTuple):
    email: Email
    count: int


def user_of(kind):
    card = define(kind, "Card", brand=str, number=Email)
    fields = {
        "name": (str, "Ann"),
        "email": (Email, "ann@example.com"),
        "backup": (Email | None, None),
        "debt": (Debt, 900),
        "tier": (Annotated[Tier | None, Sensitive()], Tier.GOLD),
        "pin": (Annotated[str, Sensitive("confidential")], "4821"),
        "aliases": (list[Email], ["a@example.com"]),
        "seen": (frozenset[Email], frozenset(["b@example.com"])),
        "debts": (dict[str, Debt], {"rent": 5}),
        "card": (card, card(brand="visa", number="4242")),
    }
    if kind != "pydantic":
        fields |= {"limits": (Limits, {"debt": 1}), "login": (Login, Login("c@example.com", 2))}
    cls = define(kind, "User", **{name: annotation for name, (annotation, _) in fields.items()})
    return cls(**{name: value for name, (_, value) in fields.items()})


@contextlib.asynccontextmanager
async def asking(state):
    """Gives a function that registers a handler and asks it."""
    users = AggregateType("crm.user", state=type(state), events=[type(state)], evolve=lambda _, it: it)
    async with memory_plane([users]) as plane:
        await plane.append(users, 1, [state])

        async def ask(handler, revealed=False, reveal=False):
            name = f"q{len(users.queries.by_name)}"
            users.query(name=name, revealed=revealed)(handler)
            reader = plane.api.trusted()
            return await (reader.revealed() if reveal else reader).ask(users, 1, name)

        yield ask


def swallowing(user):
    with contextlib.suppress(Exception):
        return user.email.endswith("@example.com")
    return False


USES = [
    ("email", lambda it: it.email.endswith("@example.com"), True),
    ("email", lambda it: it.email == "ann@example.com", True),
    ("email", lambda it: it.email in {"ann@example.com"}, True),
    ("email", lambda it: it.email in "to: ann@example.com", True),
    ("email", lambda it: bool(re.match("ann", it.email)), True),
    ("email", lambda it: f"<{it.email}>", "<ann@example.com>"),
    ("email", lambda it: " ".join([it.name, it.email]), "Ann ann@example.com"),
    ("email", lambda it: json.dumps(it.email), '"ann@example.com"'),
    ("email", lambda it: copy.deepcopy(it.email)[0], "a"),
    ("email", lambda it: it.email, "ann@example.com"),
    ("email", lambda it: {"to": it.email}, {"to": "ann@example.com"}),
    ("email", swallowing, True),
    ("debt", lambda it: bool(it.debt), True),
    ("debt", lambda it: it.debt is None, False),
    ("debt", lambda it: getattr(it, "debt", 0), 900),
    ("tier", lambda it: it.tier is Tier.GOLD, True),
    ("aliases", lambda it: "a@example.com" in it.aliases, True),
    ("seen", lambda it: "b@example.com" in it.seen, True),
    ("debts", lambda it: it.debts["rent"] is None, False),
    ("card.number", lambda it: it.card.number.startswith("42"), True),
]


@pytest.mark.parametrize("kind", KINDS)
async def test_a_handler_that_uses_a_masked_value_fails_until_it_is_revealed(kind):
    async with asking(user_of(kind)) as ask:
        for path, handler, right in USES:
            with pytest.raises(HandlerFailed, match=rf"used state\.{path}, .* revealed=True"):
                await ask(handler)
            assert await ask(handler, revealed=True) == right
        with pytest.raises(HandlerFailed, match=r"used state\.pin, which is confidential"):
            await ask(lambda it: it.pin == "4821", revealed=True)


@pytest.mark.parametrize("kind", KINDS)
async def test_all_else_in_the_state_serves_as_ever(kind):
    user = user_of(kind)

    def facts(it):
        return [it.name, it.backup, len(it.aliases), it.card.brand, isinstance(it, type(user))]

    async with asking(user) as ask:
        assert await ask(facts) == ["Ann", None, 1, "visa", True]


async def test_a_tuples_and_a_typed_dicts_fields_are_covered():
    async with asking(user_of("dataclass")) as ask:
        assert await ask(lambda it: it.login.count) == 2
        for handler in (lambda it: it.login.email < "d", lambda it: it.limits["debt"] is None):
            with pytest.raises(HandlerFailed, match=r"used state\.(login\.email|limits),"):
                await ask(handler)


@pytest.mark.parametrize("kind", KINDS)
async def test_a_masked_value_may_be_copied_to_where_the_reader_gets_it_masked(kind):
    user = user_of(kind)

    def whole(it):
        return it

    whole.__annotations__["return"] = type(user)
    async with asking(user) as ask:
        assert await ask(whole) == await ask(whole, revealed=True)
        assert (await ask(whole))["email"] == "a" + "*" * 14
        with pytest.raises(HandlerFailed, match="revealed=True"):
            await ask(whole, reveal=True)
        assert (await ask(whole, revealed=True, reveal=True))["pin"] == "****"


class Staff(pydantic.BaseModel):
    name: str
    email: Email
    _domain: str = ""

    def model_post_init(self, _):
        self._domain = self.email.partition("@")[2]


async def test_what_a_class_makes_of_a_masked_value_is_not_used_either():
    async with asking(Staff(name="Ann", email="ann@example.com")) as ask:
        assert await ask(lambda it: it.name) == "Ann"
        for handler in (
            lambda it: it._domain == "example.com",
            lambda it: Staff(name="Bo", email=it.email).name,
        ):
            with pytest.raises(HandlerFailed, match="revealed=True"):
                await ask(handler)


async def test_a_class_that_keeps_track_of_its_subclasses_hears_of_none():
    subclasses = []

    @dataclasses.dataclass(frozen=True, slots=True)
    class Account:
        name: str
        debt: Debt = None

        def __init_subclass__(cls):
            subclasses.append(cls)

    async with asking(Account("Ann", 5)) as ask:
        assert (await ask(lambda it: it.name), subclasses) == ("Ann", [])
        with pytest.raises(HandlerFailed, match="a field of Account"):
            await ask(lambda it: it == Account("Ann"))


async def test_a_class_in_a_union_is_told_by_isinstance_and_never_wrongly_by_type():
    card = define("dataclass", "Card", kind=Literal["card"], limit=Debt)
    cash = define("dataclass", "Cash", kind=Literal["cash"])
    async with asking(define("dataclass", pay=card | cash)(card("card", 5))) as ask:
        assert await ask(lambda it: isinstance(it.pay, card)) is True
        assert await ask(lambda it: type(it.pay) is card, revealed=True) is True
        with pytest.raises(ModelError, match="use isinstance or match"):
            await ask(lambda it: type(it.pay) is card)
