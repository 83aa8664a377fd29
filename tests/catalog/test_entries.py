import os
from pathlib import Path

import pytest

from tests.catalog.entries import DIRECTORY, appending, ids, results, save, where
from wowquery import CatalogSummary, EntryChanged, InvalidEntry, MalformedRequest, NotFound


async def test_catalogs_are_listed_with_their_counts_and_a_broken_entry_hides_nothing(reader):
    assert await reader.catalog.catalogs() == []
    save("all", {})
    save("pay", appending("Paid"), type="update")
    save("bad", {}).write_text("model = ")
    save(".draft", {})
    save("one", {}, catalog="other")
    (DIRECTORY / "README.md").touch()
    assert await reader.catalog.catalogs() == [
        CatalogSummary("other", 1, 0, 0),
        CatalogSummary("sales", 1, 1, 1),
    ]
    listed = await reader.catalog.list("sales")
    assert [(it.id, it.kind, bool(it.error)) for it in listed] == [
        ("all", "read", False),
        ("bad", None, True),
        ("pay", "update", False),
    ]
    assert [it.placeholders for it in await reader.catalog.list("sales", kind="update")] == [("id",)]


async def test_a_unique_label_serves_as_the_id(reader):
    save("a", {}, label="Open / all")
    save("b", {}, label="a")
    assert (await reader.catalog.get("sales", "Open / all")).id == "a"
    assert (await reader.catalog.get("sales", "a")).id == "a"
    save("c", {}, label="Open / all")
    with pytest.raises(MalformedRequest, match="a, c"):
        await reader.catalog.get("sales", "Open / all")


@pytest.mark.parametrize(
    ("catalog", "id"),
    [
        ("sales", "../../outside"),
        ("..", "outside"),
        ("sales/../..", "outside"),
        ("", "../outside"),
        (".", "sales/all"),
        ("sales", "all\0"),
        ("sales", "\ud800"),
        ("sales", "é" * 250),
        ("*", "all"),
    ],
)
async def test_a_name_leads_nowhere_but_into_its_catalog(reader, catalog, id):
    (DIRECTORY.parent / "outside.toml").write_bytes(save("all", {}).read_bytes())
    with pytest.raises(NotFound):
        await reader.catalog.get(catalog, id)


async def test_an_absolute_path_is_no_name(reader):
    folder = str(save("all", {}).parent.absolute())
    with pytest.raises(NotFound):
        await reader.catalog.list(folder)
    with pytest.raises(NotFound):
        await reader.catalog.get("sales", f"{folder}/all")


async def test_a_label_is_found_however_its_accents_are_composed(reader):
    save("it", {}, label="Cafe\u0301")
    assert (await reader.catalog.get("sales", "Caf\xe9")).id == "it"


async def test_a_label_that_is_not_found_points_to_the_broken_entries(reader):
    save("bad", {}).write_text('label = "Large"\nmodel = ')
    with pytest.raises(NotFound, match=r"It may be bad\.toml, which is broken: Invalid value") as caught:
        await reader.catalog.get("sales", "Large")
    assert "bad" not in str(caught.value)


@pytest.mark.parametrize("end", [b"\r\n", b"\r"])
async def test_a_byte_order_mark_and_other_line_ends_change_nothing(reader, end):
    file = save("it", where("state.note"), label="Größe")
    clean = await reader.catalog.get("sales", "it")
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\n\n", 1).replace(b"\n", end))
    assert await reader.catalog.get("sales", "it") == clean


@pytest.mark.parametrize(
    ("query", "keys", "saying"),
    [
        (where("{{f}}", value=1), {}, "only for a value"),
        (where("state.note", "{{op}}", value=1), {}, "only for a value"),
        ({"filter": "{{f}}"}, {}, "only for a value"),
        ({"kind": "{{k}}"}, {}, "only for a value"),
        ({"projection": {"include": ["{{p}}"]}}, {}, "only for a value"),
        ({"{{member}}": 1}, {}, "names a member"),
        (where("state.note", value="a{{v}}"), {}, "whole string"),
        ('{"limit": {{n}}}', {}, "not JSON"),
        ('{"limit": "{{a}}", "limit": 1}', {}, "more than once"),
        ("[" * 200 + "]" * 200, {}, "an object is expected"),
        ({"limt": "{{n}}"}, {}, "limt"),
        (where("state.note", "equals"), {}, "unknown op"),
        (appending("Paid"), {}, "the type is select, but it appends"),
        ({}, {"type": "update"}, "does not append"),
        ({"kind": "count"}, {"type": "describe"}, "gives no records"),
        (appending("{{event}}"), {"type": "update"}, "only for a value"),
        (appending("Paid", "{{body}}"), {"type": "update"}, "only for a value"),
        ({"append": {"id": "a", "events": "{{e}}"}}, {"type": "update"}, "only for a value"),
        (appending("Paid", tennant="x"), {"type": "update"}, "tennant"),
        ({}, {"lable": "x"}, "lable"),
        ({}, {"description": "x" * 2**20}, "bytes"),
    ],
    ids=lambda value: str(value)[:30],
)
async def test_an_entry_that_cannot_be_used_says_why(reader, query, keys, saying):
    save("it", query, **keys)
    with pytest.raises(InvalidEntry, match=f"sales/it.toml: .*{saying}"):
        await reader.catalog.bind("sales", "it")


async def test_each_run_reads_the_file_again_though_its_time_and_size_are_the_same(reader):
    before = save("it", where("aggregateId", value="a"), label="One").stat()
    task = await reader.catalog.bind("sales", "One")
    assert ids(await results(task)) == ["a"]
    os.utime(save("it", where("aggregateId", value="b"), label="Two"), ns=(0, before.st_mtime_ns))
    assert ids(await results(task)) == ["b"]


@pytest.mark.parametrize(
    ("change", "saying"),
    [
        (lambda: save("it", where("aggregateId", value="{{key}}")), "{{key}} is new; {{id}} is gone"),
        (lambda: save("it", where("aggregateId", value="{{id}}"), type="ask"), "was select, and is ask"),
        (lambda: save("it", appending("Paid"), type="update"), "was select, and is update"),
        (lambda: Path(DIRECTORY, "sales/it.toml").unlink(), "removed"),
    ],
)
async def test_a_task_names_what_has_changed_and_runs_nothing(reader, change, saying):
    save("it", where("aggregateId", value="{{id}}"))
    task = await reader.catalog.bind("sales", "it")
    change()
    with pytest.raises(EntryChanged, match=saying):
        await anext(task.run([{"id": "a", "key": "a"}]))
    assert await reader.events("shop.order").count() == 2


async def test_an_entry_is_bound_only_as_its_own_kind(reader):
    save("read", {})
    save("write", appending("Paid"), type="update")
    with pytest.raises(EntryChanged):
        await reader.catalog.bind("sales", "write")
    with pytest.raises(EntryChanged):
        await reader.catalog.bind("sales", "read", kind="update")


@pytest.mark.parametrize("given", [{"kind": "all"}, {"on_error": "skip"}, {"timeout": -1}, {"timeout": "5"}])
async def test_a_wrong_argument_is_named(reader, given):
    save("it", {})
    with pytest.raises(MalformedRequest, match=next(iter(given))):
        await reader.catalog.bind("sales", "it", **given)
