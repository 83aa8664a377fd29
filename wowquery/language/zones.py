"""Looks up the time zones that a query may name."""

import re
from datetime import UTC, timedelta, timezone, tzinfo
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

OFFSET = re.compile(r"([+-])(0[0-9]|1[0-8]):([0-5][0-9])")


@cache
def zone(name: str) -> tzinfo:
    """Returns the zone for an IANA name or an offset such as `+05:30`. Raises `KeyError` for other text."""
    if name in ("UTC", "Z"):
        return UTC
    if found := OFFSET.fullmatch(name):
        offset = timedelta(hours=int(found[2]), minutes=int(found[3]))
        return timezone(-offset if found[1] == "-" else offset)
    if name not in zone_names():
        raise KeyError(name)
    return ZoneInfo(name)


@cache
def zone_names() -> frozenset[str]:
    """Returns the IANA names that a query may use."""
    # "localtime" is the server's own zone, on which no answer may depend.
    return frozenset(available_timezones() - {"localtime"})
