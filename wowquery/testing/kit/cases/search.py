"""The kit's tests of full-text search."""

from wowquery import F
from wowquery.spi.store import Feature
from wowquery.testing.kit.harness import Harness, case
from wowquery.testing.kit.specimens import Became, Specimen, SpecimenLine, specimens
from wowquery.testing.kit.tables import FilterTable, ids

S = F.state

WORDS = FilterTable(
    {
        "fox": Specimen(title="The quick, brown Fox", body="jumps over 2 dogs", number=1),
        "turned": Specimen(title="brown quick", body="running foxes", text="fox"),
        "notes": Specimen(lines=[SpecimenLine(note="very quick"), SpecimenLine(note="brown bear")]),
        "accents": Specimen(title="CAFÉ ΟΔΟΣ 東京", body="snake_case a@b.example 3.14"),
        "syntax": Specimen(title="and OR not NEAR", body="it's\0here"),
        "long": Specimen(title="w" * 3000, body=f"{'filler ' * 17_000}last words"),
        "none": Specimen(title="!!!"),
    },
    (F.search("FOX"), "fox"),
    (F.search("fo"), ""),
    (F.search("run"), ""),
    (F.search("the"), "fox"),
    (F.search("brown quick"), "fox turned notes"),
    (F.search("fox dogs 2"), "fox"),
    (F.search("fox bear"), ""),
    (F.search("quick brown", mode="phrase"), "fox"),
    (F.search("fox jumps", mode="phrase"), ""),
    (F.search("brown bear", mode="phrase"), "notes"),
    (F.search("quick", fields=[S.title]), "fox turned"),
    (F.search("dogs", fields=[S.title]), ""),
    (F.search("quick foxes", fields=[S.title, S.body]), "turned"),
    (F.search("café οδος 東京"), "accents"),
    (F.search("cafe"), ""),
    (F.search("case example 14"), "accents"),
    (F.search('"near" OR (not*) & !and'), "syntax"),
    (F.search("s here", mode="phrase"), "syntax"),
    (F.search("w" * 3000), "long"),
    (F.search("w" * 2999), ""),
    (F.search("filler last words", mode="phrase"), "long"),
    (F.search("quick") & (S.number == 1), "fox"),
    (F.search("bear") | (S.number == 1), "fox notes"),
    (F.search("bear") | F.search("dogs"), "fox notes"),
    (~F.search("quick"), "accents syntax long none"),
    needs=Feature.SEARCH,
)


class SearchCases:
    """The tests that this module adds to `StoreContract`."""

    @case
    async def test_search_finds_whole_words_and_phrases(self, harness: Harness) -> None:
        await WORDS.check(harness)

    @case
    async def test_search_follows_changes_erasures_and_rebuilds(self, harness: Harness) -> None:
        harness.isolate()
        plane = await harness.plane(specimens)
        mine = harness.reader(plane).snapshots(specimens)
        for id, title in (("a", "old"), ("b", "new"), ("c", "old"), ("a", "new"), ("d", "new")):
            await plane.append(specimens, id, [Became(Specimen(title=title))], tenant=harness.tenant)
        await plane.erase(specimens, "b", tenant=harness.tenant)
        for moment in ("after the writes", "after a rebuild"):
            for word, expected in (("old", ["c"]), ("new", ["a", "d"])):
                await harness.expect((word, moment), ids(mine.list(F.search(word))), expected, Feature.SEARCH)
            await plane.rebuild(specimens)
