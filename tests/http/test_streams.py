import asyncio
import socket
from datetime import timedelta

import pytest

from tests.gateway.shop import Order, Placed, Tap, orders, until
from tests.http.shop import (
    ACME,
    LIST,
    QUERY,
    STREAM,
    by_header,
    events_of,
    ids,
    listening,
    raw_request,
    refusal,
    shop,
)
from wowquery.http.event_streams import EventStreams, event

COMPLETE = ("end", {"reason": "complete", "resumable": False}, None)
BY_TOTAL = {**LIST, "sort": [{"field": "state.total", "direction": "desc"}]}
IN_TWOS = {"stream": {"chunk-size": 2}}


def ended(reason):
    return "end", {"reason": reason, "resumable": True}, None


async def stream(client, query=LIST, after=None):
    response = await client.post(
        QUERY, json=query, headers=STREAM | ({"Last-Event-ID": after} if after else {})
    )
    assert response.headers["content-type"].startswith("text/event-stream"), response.text
    return events_of(response.text)


class Later:
    """Holds a store's reads from the second on."""

    def __init__(self, monkeypatch):
        self.tap = tap = Tap(monkeypatch, "select")
        wait = tap.gate.wait

        async def from_the_second():
            if len(tap.calls) > 1:
                await self.reached()
            await wait()

        tap.gate.wait = from_the_second

    async def reached(self):
        self.tap.gate.clear()


async def test_a_stream_gives_the_rows_of_the_list_beyond_its_limits():
    async with shop(1200) as (_, client):
        *rows, end = await stream(client)
        listed = (await client.post(QUERY, json={**LIST, "limit": 1000})).json()
    assert (len(rows), end) == (1200, COMPLETE)
    assert [row.data for row in rows[:1000]] == listed


async def test_no_match_is_just_the_end():
    async with shop(0) as (_, client):
        assert await stream(client) == [COMPLETE]


@pytest.mark.parametrize(
    "query", [LIST, BY_TOTAL, {**BY_TOTAL, "limit": 5, "projection": {"include": ["version"]}}]
)
async def test_a_stream_resumed_after_any_row_gives_exactly_the_rest(query):
    async with shop(9, IN_TWOS) as (_, client):
        whole = await stream(client, query)
        assert len(whole) == query.get("limit", 9) + 1
        for index, row in enumerate(whole[:-1]):
            assert await stream(client, query, row.id) == whole[index + 1 :]


async def test_resumptions_after_the_hold_give_each_row_once():
    async with shop(3000, {"stream": {"chunk-size": 400, "max-hold": "1ms"}}) as (_, client):
        rows, ends = [], []
        while COMPLETE not in ends:
            *more, end = await stream(client, BY_TOTAL, rows[-1].id if rows else None)
            rows += more
            ends.append(end)
    assert sorted(ids(rows)) == [f"o{n:04}" for n in range(3000)]
    assert ends[0] == ended("hold-expired")


async def test_the_hold_stops_a_read_that_is_under_way(monkeypatch):
    async with shop(5, {"stream": {"chunk-size": 2, "max-hold": "300ms"}}) as (_, client):
        tap = Later(monkeypatch).tap
        *rows, end = await stream(client)
    assert (len(rows), end, tap.cancelled) == (2, ended("hold-expired"), len(tap.calls) - 1)


async def test_a_stream_that_cannot_get_its_permit_back_ends_resumably(monkeypatch):
    async with shop(5, {**IN_TWOS, "max-concurrent": 1, "max-wait": "200ms"}) as (plane, client):
        tap, permits, done = Tap(monkeypatch, "select"), plane.container.permits()["main"], asyncio.Event()

        async def take_over():
            async with permits.take(always_wait=True):
                await done.wait()

        tap.gate.clear()
        streaming = asyncio.create_task(stream(client))
        await until(lambda: tap.calls)
        rival = asyncio.create_task(take_over())
        await until(lambda: permits.queued)
        tap.gate.set()
        *rows, end = await streaming
        done.set()
        await rival
        assert end == ended("permit-reclaimed")
        assert ids(rows + await stream(client, after=rows[-1].id)) == [f"o{n:04}" for n in range(5)]


async def test_closing_the_plane_ends_a_stream_resumably(monkeypatch):
    async with shop(5, IN_TWOS) as (plane, client):
        tap = Later(monkeypatch).tap
        streaming = asyncio.create_task(stream(client))
        await until(lambda: len(tap.calls) == 2)
        await plane.close()
        *rows, end = await streaming
    assert (len(rows), end, tap.cancelled) == (2, ended("node-stopping"), 1)


async def test_a_failure_is_a_response_before_the_first_row_and_an_event_after(monkeypatch):
    async with shop(5, IN_TWOS) as (_, client):
        later = Later(monkeypatch)

        async def fail():
            later.tap.failure = RuntimeError("host db7")

        later.reached = fail
        *rows, error = await stream(client)
        early = await client.post(QUERY, json=LIST, headers=STREAM)
    assert (len(rows), error.name, error.data["code"]) == (2, "error", "wow.query.failed")
    assert "db7" not in str(error)
    assert refusal(early) == (500, "wow.query.failed")


async def test_a_sort_that_orders_no_cursor_streams_as_a_list():
    by_tags = {**LIST, "sort": [{"field": "state.tags"}]}
    async with shop(101) as (_, client):
        response = await client.post(QUERY, json=by_tags, headers=STREAM)
        resumed = await client.post(QUERY, json=by_tags, headers=STREAM | {"Last-Event-ID": "x"})
    *rows, end = events_of(response.text)
    assert (len(rows), {row.id for row in rows}, end) == (101, {None}, COMPLETE)
    assert refusal(resumed) == (400, "wow.query.invalid", "stream-not-resumable")


@pytest.mark.parametrize(
    ("query", "headers", "code"),
    [
        (LIST, STREAM | {"Last-Event-ID": "junk"}, "invalid-cursor"),
        (LIST, STREAM | {"Last-Event-ID": b"\xff"}, "invalid-cursor"),
        (LIST, {"Last-Event-ID": "junk"}, "invalid-request"),
        ({"kind": "count"}, STREAM, "invalid-request"),
    ],
)
async def test_what_cannot_be_streamed_is_refused(query, headers, code):
    async with shop() as (_, client):
        assert refusal(await client.post(QUERY, json=query, headers=headers))[::2] == (400, code)


@pytest.mark.parametrize(
    ("kind", "accept", "media"),
    [
        ("list", "*/*", "application/json"),
        ("list", "text/event-stream;q=0", "application/json"),
        ("list", "text/event-stream; q=0.5, application/json", "application/json"),
        ("list", "application/json, Text/Event-Stream", "text/event-stream"),
        ("count", "application/json, text/event-stream", "application/json"),
    ],
)
async def test_accept_chooses_the_form(kind, accept, media):
    async with shop() as (_, client):
        response = await client.post(QUERY, json={"kind": kind}, headers={"Accept": accept})
    assert response.headers["content-type"].startswith(media)


async def test_users_text_cannot_make_an_event():
    text = "a\r\n\nevent: end\ndata: {}\n\n"
    async with shop(0) as (plane, client):
        await plane.append(orders, text, [Placed(Order(note=text))], tenant="acme")
        row, _ = await stream(client)
    assert row.data["aggregateId"] == row.data["state"]["note"] == text


async def test_a_slow_reader_holds_no_permit_and_does_not_hold_up_a_stop(monkeypatch):
    monkeypatch.setattr("wowquery.http.event_streams._GRACE_SECONDS", 0.05)
    async with shop(0, {"stream": {"chunk-size": 1, "max-hold": 0}}) as (plane, _):
        for n in range(40):
            await plane.append(orders, n, [Placed(Order(extra="x" * 1_000_000))], tenant="acme")
        tap = Tap(monkeypatch, "select")
        async with listening(plane.asgi(caller=by_header)) as client:
            _, writer = await raw_request(client, "POST", QUERY, LIST, ACME | STREAM)
            writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            await until(lambda: tap.calls)
            for _ in range(300):
                await asyncio.sleep(0)
            assert len(tap.calls) < 40
            assert (len(client.tasks), plane.container.permits()["main"].running) == (1, 0)
            await plane.close()
            await until(lambda: not client.tasks)
            writer.close()


async def test_the_hold_closes_the_source_of_a_reader_that_has_stalled():
    closed, reading, written = asyncio.Event(), asyncio.Event(), []

    async def source():
        try:
            while True:
                yield event(b"result", b"1")
        finally:
            closed.set()

    async def send(message):
        if len(written) == 3:
            await reading.wait()
        written.append(message.get("body", b""))

    streams = EventStreams(timedelta(milliseconds=20))
    serving = asyncio.create_task(streams.serve(source(), asyncio.Event().wait, send))
    await closed.wait()
    reading.set()
    await serving
    assert events_of(b"".join(written).decode()) == [*[("result", 1, None)] * 2, ended("hold-expired")]
