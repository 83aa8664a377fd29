"""What the server says, and the credentials that it was sent, stay out of errors and logs."""

import asyncio
from base64 import b64encode

import pytest

from tests.plugins.elasticsearch.copies import Copy
from tests.plugins.logged import logged
from tests.servers.processes import HOST
from wowquery import StorageFailed, StorageUnavailable
from wowquery.testing.kit.stored import LIVE_EVENTS, changes, commit


async def test_a_value_that_the_mapper_refuses_is_not_previewed(copy):
    async with copy.views() as views:
        view = await views.view(LIVE_EVENTS)
        refused, before = changes(view, [commit(1, "a")]), await view.checkpoint()
        refused.rows[0].keys["version"] = "hunter"
        with pytest.raises(StorageFailed, match="mapper_parsing_exception") as raised:
            await view.advance(before, before, refused)
    assert "hunter" not in logged(raised.value)


def reply(status, media, body):
    return f"HTTP/1.1 {status} -\r\ncontent-type: {media}\r\ncontent-length: {len(body)}\r\n\r\n{body}"


@pytest.mark.parametrize(
    ("answer", "error"),
    [
        (reply(200, "application/json", '{"record": "hunter'), StorageUnavailable),
        (reply(400, "text/html", "cannot take hunter"), StorageFailed),
        (reply(307, "text/html", "hunter has moved"), StorageFailed),
        ("hunter is no HTTP\r\n\r\n", StorageUnavailable),
    ],
)
async def test_a_broken_answer_shows_neither_itself_nor_the_request(sqlite_url, answer, error):
    async def respond(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(answer.encode())
        writer.close()

    async with await asyncio.start_server(respond, HOST) as server:
        url = f"opensearch://ann:hunter@{HOST}:{server.sockets[0].getsockname()[1]}"
        with pytest.raises(error) as raised:
            await Copy(url, sqlite_url).plane().open()
    assert "hunter" not in (shown := logged(raised.value))
    assert b64encode(b"ann:hunter").decode() not in shown
