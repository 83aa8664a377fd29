import pytest

from tests.http.shop import by_header, client_of, refusal, shop
from wowquery.http.console import console_responses

ON = {"console": {"enabled": True}}


async def test_it_is_off_by_default():
    async with shop(0) as (plane, client):
        assert {(await client.get(path)).status_code for path in console_responses()} == {404}
        assert (await client_of(plane.asgi(caller=by_header), {}).get("/wow/console")).status_code == 401


@pytest.mark.parametrize("path", ["/wow/console", "/wow/console/main.js", "/wow/console/icon.svg"])
async def test_a_file_allows_nothing_inline_or_from_elsewhere(path):
    async with shop(0, http=ON) as (_, client):
        headers = (await client.get(path)).headers
    policy = dict(each.split(" ", 1) for each in headers["content-security-policy"].split("; "))
    assert policy["default-src"] == policy["frame-ancestors"] == "'none'"
    assert set(policy.values()) == {"'none'", "'self'", "'script'"}
    assert headers["x-content-type-options"] == "nosniff"


async def test_only_its_own_files_are_served_and_only_to_be_read():
    async with shop(0, http=ON) as (_, client):
        for name in ("absent.js", "%2e%2e/console.py", "..%2Fapp.py", "index.html"):
            assert refusal(await client.get(f"/wow/console/{name}")) == (404, "wow.query.not-found")
        assert (await client.post("/wow/console")).status_code == 405
