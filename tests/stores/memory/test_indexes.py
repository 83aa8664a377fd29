import re

import pytest

from wowquery import Commit, F, to_document
from wowquery.testing import memory_plane
from wowquery.testing.kit.specimens import Became, Specimen, SpecimenLine, specimens

S = F.state

# A filter and a sort; how many of 40 records are read; whether they are sorted; whether an index is wanting.
READS = [
    (F.match_all(), [], 20, False, False),
    (F.id(3), [], 1, False, False),
    (F.ids([3, 4, 99]), [], 2, False, False),
    (S.number == 3, [], 1, False, False),
    (S.number.between(3, 6), [S.number.desc()], 4, False, False),
    ((S.number > 3) & (S.number < 6), [], 2, True, False),
    (S.number.in_([1, 5, 7]), [S.number.asc()], 3, False, False),
    (S.text.is_null(), [], 10, False, False),
    (S.status == "s0", [S.amount.desc()], 5, False, False),
    ((S.status == "s0") & (S.number == 4), [], 1, False, False),
    (S.tags == "t1", [], 4, False, False),
    (S.lines.element_match(F.text == "l2"), [], 1, False, False),
    (F.match_all(), [S.number.desc()], 20, False, False),
    (F.match_all(), [S.divisor.asc()], 20, True, True),
    (S.divisor == 1, [], 20, False, True),
    (S.tags > "t1", [], 20, False, True),
]


@pytest.mark.parametrize(("filter", "sort", "read", "sorts", "scans"), READS)
async def test_explain_says_how_much_is_read(filter, sort, read, sorts, scans):
    states = [
        Specimen(
            number=n,
            text="x" if n % 2 else None,
            status=f"s{n % 4}",
            tags=[f"t{n % 5}"] * 2,
            lines=[SpecimenLine(text=f"l{n}")],
        )
        for n in range(20)
    ]
    async with memory_plane([specimens]) as plane:
        commits = [
            Commit(n, [Became(state)], tenant=tenant) for n, state in enumerate(states) for tenant in "ab"
        ]
        await plane.append_all(specimens, commits)
        query = {"kind": "list", "filter": to_document(filter), "sort": [to_document(term) for term in sort]}
        explained = await plane.api.trusted(tenant="a").snapshots(specimens).explain(query)
    assert int(re.match(r"read at most (\d+) of 40", explained.plan[0])[1]) == read
    assert ("sort the matches" in explained.plan, explained.scans) == (sorts, scans)
