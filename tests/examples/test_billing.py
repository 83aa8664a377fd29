"""examples/billing, run by uvicorn as its README says, on SQLite and on PostgreSQL."""

import asyncio
import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import jwt
import pytest

from tests.http.processes import ROOT, running
from tests.manual import fences
from tests.servers.postgres import fresh_database
from tests.servers.processes import wait_until

EXAMPLE = ROOT / "examples/billing"
SECRET = secrets.token_hex()

pytestmark = pytest.mark.filterwarnings("ignore:Passing a key that is not")


@pytest.fixture(scope="module", params=["sqlite", pytest.param("postgres", marks=pytest.mark.server)])
def server(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("billing")
    shutil.copytree(EXAMPLE, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.db*", "outbox"))
    variables = {"BILLING_SECRET": SECRET}
    with ExitStack() as stack:
        if request.param == "postgres":
            database = fresh_database(request.getfixturevalue("postgres_server_url"))
            variables["WOW_STORES_MAIN_URL"] = stack.enter_context(database)
        server = stack.enter_context(
            running(folder, "uvicorn", "app:app", "--port", "0", "--no-access-log", **variables)
        )
        server.folder, server.variables = folder, variables
        assert server.url
        assert (folder / "billing.db").exists() == (request.param == "sqlite")
        yield server
        server.process.terminate()
        server.process.wait(30)
    assert "Application shutdown complete" in server.output
    assert "Traceback" not in server.output


def shell(server, script):
    """The lines that a script prints in the server's folder, but for empty ones."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | server.variables | {"PATH": path, "PYTHONPATH": str(ROOT), "no_proxy": "*"}
    command = ["bash", "-ec", script.replace("http://127.0.0.1:8000", server.url)]
    done = subprocess.run(command, cwd=server.folder, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return list(filter(None, done.stdout.splitlines()))


def bearer(secret=SECRET, algorithm="HS256", **claims):
    return {"Authorization": f"Bearer {jwt.encode({'exp': time.time() + 600} | claims, secret, algorithm)}"}


def emails(server, address):
    return [file for file in server.folder.glob("outbox/*/*/*.eml") if address in file.read_text()]


async def put(client, path, **body):
    return (await client.put(path, json=body)).status_code


async def items(client, path, **parameters):
    return (await client.get(path, params=parameters)).raise_for_status().json()["items"]


async def bill(client, customer, name, *invoices, due="2025-01-31"):
    """Register a customer, with an invoice of 10 for each id."""
    email = f"{name.lower()}@mail.example"
    assert await put(client, f"/customers/{customer}", name=name, email=email) == 204
    for id in invoices:
        assert await put(client, f"/invoices/{id}", customer_id=customer, total=10, due=due) == 204


async def until_paid(client, id):
    async with asyncio.timeout(30):
        while True:
            state = (await client.get(f"/query/billing/invoice/{id}/state")).json()["state"]
            if state["status"] == "PAID":
                return state["paid"]
            await asyncio.sleep(0.01)


def test_the_commands_of_the_readme_print_what_it_shows(server):
    _, filling = (it.content for it in fences(EXAMPLE / "README.md", "sh"))
    *definitions, _ = shell(server, f"{filling}\necho TOKEN=$TOKEN; declare -f api; echo end")
    assert definitions[0].startswith("TOKEN=")
    shown = "".join(it.content for it in fences(EXAMPLE / "README.md", "console"))
    steps = re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", shown, re.MULTILINE)
    assert len(steps) == shown.count("$ ")
    for command, output in steps:
        script, deadline = "\n".join([*definitions, command]), time.monotonic() + 20
        # The subscriptions may still be at work.
        while (printed := shell(server, script)) != output.splitlines() and time.monotonic() < deadline:
            time.sleep(0.05)
        assert printed == output.splitlines()


async def test_a_cursor_gives_each_invoice_once_in_the_order_of_the_names(server):
    async with server.client(bearer(tenant="paging")) as client:
        await bill(client, "c-1", "Mill", "i-1", "i-4")
        await bill(client, "c-2", "Dairy", "i-3", "i-5")
        await bill(client, "c-3", "Forge", "i-2")
        pages, cursor = [], {}
        while not pages or cursor["cursor"]:
            page = (await client.get("/invoices", params={"size": 2, **cursor})).json()
            pages.append([it["id"] for it in page["items"]])
            cursor = {"cursor": page["next_cursor"]}
        assert pages == [["i-3", "i-5"], ["i-2", "i-1"], ["i-4"]]
        assert await items(client, "/invoices", customer="%") == []
        for wrong in {"cursor": "no"}, {"size": 0}, {"size": 10**6}:
            assert (await client.get("/invoices", params=wrong)).status_code == 400


async def test_a_payment_counts_and_is_mailed_once_however_often_it_is_sent_or_delivered(server):
    async with server.client(bearer(tenant="repeats")) as client:
        await bill(client, "c-1", "Tannery", "i-1")
        sent = [put(client, f"/payments/{id}", invoice_id="i-1", amount=4) for id in ["p-1", "p-2"] * 4]
        assert await asyncio.gather(*sent) == [204] * 8
        assert await put(client, "/payments/p-1", invoice_id="i-1", amount=5) == 409
        assert [it["id"] for it in await items(client, "/overdue-customers")] == ["c-1"]
        wait_until(lambda: len(emails(server, "tannery@")) == 2, "both e-mails", 30)
        first = emails(server, "tannery@")[0]
        first.write_text("")

        shell(
            server,
            "".join(f"wowquery subscriptions rewind {it} &\n" for it in ("mailer", "settlement")) + "wait",
        )
        wait_until(first.read_text, "a second delivery", 30)
        assert await put(client, "/payments/p-3", invoice_id="i-1", amount=3) == 204
        assert await until_paid(client, "i-1") == 11
        wait_until(lambda: len(emails(server, "tannery@")) == 3, "the third e-mail", 30)
        assert [it["owed"] for it in await items(client, "/balances")] == ["-1"]
        assert await items(client, "/overdue-customers") == []


async def test_tenants_that_use_the_same_ids_share_nothing(server):
    async with server.client(bearer(tenant="one")) as one, server.client(bearer(tenant="two")) as two:
        await bill(one, "c-1", "Kiln", "i-1", "i-2")
        assert await put(two, "/invoices/i-1", customer_id="c-1", total=1, due="2025-01-31") == 404
        assert await put(two, "/payments/p-1", invoice_id="i-1", amount=1) == 404
        assert (await two.delete("/customers/c-1")).status_code == 404
        await bill(two, "c-1", "Loom", "i-1", due="2999-01-01")
        for client, name, owed in (one, "Kiln", "20"), (two, "Loom", "10"):
            [balance] = await items(client, "/balances")
            assert (balance["customer"]["name"], balance["owed"]) == (name, owed)
        assert await items(two, "/invoices", customer="Kiln") == []
        assert await items(two, "/overdue-customers") == []


async def test_a_request_needs_a_token_that_is_signed_and_current(server):
    forged, unsigned = bearer("x" * 32, tenant="one"), bearer(None, "none", tenant="one")
    for headers in {}, forged, unsigned, bearer(tenant="one", exp=1), bearer():
        async with server.client(headers) as client:
            assert (await client.get("/invoices")).status_code == 401
            assert (await client.delete("/customers/c-1")).status_code == 401
            assert (await client.get("/query/billing/customer/c-1/state")).status_code == 401


async def test_erasure_takes_the_name_and_the_e_mails_and_leaves_the_books(server):
    async with server.client(bearer(tenant="..")) as client:
        await bill(client, "c-1", "Quarry", "i-1", "i-2")
        await bill(client, "c-2", "Orchard", "i-3")
        for number in 1, 3:
            assert await put(client, f"/payments/p-{number}", invoice_id=f"i-{number}", amount=10) == 204
        wait_until(lambda: emails(server, "orchard@"), "the e-mails", 30)
        [email] = emails(server, "quarry@")

        assert (await client.delete("/customers/c-1")).status_code == 204
        wait_until(lambda: not email.parent.exists(), "the mailer's erasure", 30)
        assert await put(client, "/customers/c-1", name="Other", email="other@mail.example") == 410
        assert await put(client, "/payments/p-2", invoice_id="i-2", amount=4) == 204
        assert await put(client, "/payments/p-4", invoice_id="i-3", amount=1) == 204
        wait_until(lambda: len(emails(server, "orchard@")) == 2, "a later e-mail", 30)

        assert not email.parent.exists()
        assert (await items(client, "/balances"))[0] == {"id": "c-1", "customer": None, "owed": "6"}
        listed = await items(client, "/invoices")
        assert [it["id"] for it in listed if it["customer"] is None] == ["i-1", "i-2"]
        assert "Quarry" not in json.dumps([listed, await items(client, "/overdue-customers")])


async def test_no_id_that_a_client_chooses_stops_a_subscription(server):
    async with server.client(bearer(tenant="ids")) as client:
        await bill(client, "%2E%2E", "Smithy")
        assert await put(client, "/invoices/i-1", customer_id="..", total=3, due="2025-01-31") == 204
        assert await put(client, f"/payments/{'p' * 512}", invoice_id="i-1", amount=1) == 422
        for id in "create", "%2E%2E", "😀" * 100:
            assert await put(client, f"/payments/{id}", invoice_id="i-1", amount=1) == 204
        assert await until_paid(client, "i-1") == 3
        wait_until(lambda: len(emails(server, "smithy@")) == 3, "the e-mails", 30)
