"""examples/billing, run by uvicorn as its README says, on SQLite and on PostgreSQL."""

import asyncio
import os
import re
import secrets
import shutil
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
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


@contextmanager
def serving(folder, **variables):
    """A server process in a copy of the example, which has to stop cleanly. It may not be listening yet."""
    shutil.copytree(EXAMPLE, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.db*", "outbox"))
    variables["BILLING_SECRET"] = SECRET
    with running(folder, "uvicorn", "app:app", "--port", "0", "--no-access-log", **variables) as server:
        server.folder, server.variables = folder, variables
        yield server
        server.process.terminate()
        server.process.wait(30)
    assert "Application shutdown complete" in server.output
    assert "Traceback" not in server.output


@pytest.fixture(scope="module", params=["sqlite", pytest.param("postgres", marks=pytest.mark.server)])
def server(request, tmp_path_factory):
    folder, variables = tmp_path_factory.mktemp("billing"), {}
    with ExitStack() as stack:
        if request.param == "postgres":
            database = fresh_database(request.getfixturevalue("postgres_server_url"))
            variables["WOW_STORES_MAIN_URL"] = stack.enter_context(database)
        server = stack.enter_context(serving(folder, **variables))
        assert server.url
        assert (folder / "billing.db").exists() == (request.param == "sqlite")
        yield server


def shell(server, script):
    """The lines that a script prints in the server's folder, but for empty ones."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | server.variables | {"PATH": path, "PYTHONPATH": str(ROOT), "no_proxy": "*"}
    done = subprocess.run(
        ["bash", "-ec", script], cwd=server.folder, env=environment, capture_output=True, text=True
    )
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


async def rows(client, model):
    """The states of a model's aggregates, by id."""
    found = await client.post(f"/query/billing/{model}/snapshot/query", json={"kind": "list", "limit": 1000})
    return {row["aggregateId"]: row["state"] for row in found.raise_for_status().json()}


async def issue(client, id, customer, number, due="2025-01-31"):
    return await put(
        client, f"/invoices/{id}", series="A", number=number, customer_id=customer, total=10, due=due
    )


async def pay(client, id, invoice, amount):
    return await put(client, f"/payments/{id}", invoice_id=invoice, amount=amount)


async def bill(client, customer, name, *invoices, due="2025-01-31"):
    """Register a customer, with an invoice of 10 for each id. An invoice has the number in its id."""
    email = f"{name.lower()}@mail.example"
    assert await put(client, f"/customers/{customer}", name=name, email=email) == 204
    for id in invoices:
        assert await issue(client, id, customer, int(id.removeprefix("i-")), due) == 204


def test_the_commands_of_the_readme_print_what_it_shows(server):
    filling = fences(EXAMPLE / "README.md", "sh")[1].content.replace("http://127.0.0.1:8000", server.url)
    *definitions, _ = shell(server, f"{filling}\necho TOKEN=$TOKEN; declare -f api; echo end")
    assert definitions[0].startswith("TOKEN=")
    shown = "".join(it.content for it in fences(EXAMPLE / "README.md", "console"))
    steps = re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", shown, re.MULTILINE)
    assert len(steps) == shown.count("$ ")
    for command, output in steps:
        script, deadline = "\n".join([*definitions, command]), time.monotonic() + 20
        # The mailer may still be at work.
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
        sent = [pay(client, id, "i-1", 4) for id in ["p-1", "p-2"] * 4]
        assert await asyncio.gather(*sent) == [204] * 8
        assert await pay(client, "p-1", "i-1", "4.00") == 204
        assert await pay(client, "p-1", "i-1", 1) == 409
        assert await pay(client, "p-3", "i-1", 3) == 409
        assert [it["id"] for it in await items(client, "/overdue-customers")] == ["c-1"]
        wait_until(lambda: len(emails(server, "tannery@")) == 2, "both e-mails", 30)
        first = emails(server, "tannery@")[0]
        first.write_text("")

        shell(server, "wowquery subscriptions rewind mailer")
        wait_until(first.read_text, "a second delivery", 30)
        assert await pay(client, "p-3", "i-1", 2) == 204
        assert (await rows(client, "invoice"))["i-1"]["status"] == "PAID"
        wait_until(lambda: len(emails(server, "tannery@")) == 3, "the third e-mail", 30)
        assert [it["owed"] for it in await items(client, "/balances")] == ["0"]
        assert await items(client, "/overdue-customers") == []


async def test_tenants_that_use_the_same_ids_share_nothing(server):
    async with server.client(bearer(tenant="one")) as one, server.client(bearer(tenant="two")) as two:
        await bill(one, "c-1", "Kiln", "i-1", "i-2")
        assert await issue(two, "i-1", "c-1", 1) == 404
        assert await pay(two, "p-1", "i-1", 1) == 404
        assert (await two.delete("/customers/c-1")).status_code == 204
        await bill(two, "c-1", "Loom", "i-1", due="2999-01-01")
        assert await put(two, "/customers/c-2", name="Other", email="kiln@mail.example") == 204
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
            assert (await client.delete("/account")).status_code == 401
            assert (await client.get("/query/billing/customer/c-1/state")).status_code == 401


async def test_forgetting_takes_the_name_and_the_e_mails_and_leaves_the_books(server):
    async with server.client(bearer(tenant="..")) as client:
        await bill(client, "c-1", "Quarry", "i-1", "i-2")
        await bill(client, "c-2", "Orchard", "i-3")
        for number in 1, 3:
            assert await pay(client, f"p-{number}", f"i-{number}", 9) == 204
        wait_until(lambda: emails(server, "orchard@"), "the e-mails", 30)
        [email] = emails(server, "quarry@")

        assert (await client.delete("/customers/c-1")).status_code == 204
        wait_until(lambda: not email.parent.exists(), "the mailer's erasure", 30)
        assert await put(client, "/customers/c-1", name="Other", email="other@mail.example") == 410
        assert await pay(client, "p-2", "i-2", 4) == 204
        assert await pay(client, "p-4", "i-3", 1) == 204
        wait_until(lambda: len(emails(server, "orchard@")) == 2, "a later e-mail", 30)

        assert not email.parent.exists()
        assert (await items(client, "/balances"))[0] == {"id": "c-1", "customer": None, "owed": "7"}
        listed = await items(client, "/invoices")
        assert [it["id"] for it in listed if it["customer"] is None] == ["i-1", "i-2"]
        names = [it["billed_to"] for it in (await rows(client, "invoice")).values()]
        assert names == ["(forgotten)", "(forgotten)", "Orchard"]
        events = (await client.post("/query/billing/invoice/events/query", json={"kind": "list"})).text
        assert ("Quarry" in events, "Orchard" in events) == (False, True)
        assert await put(client, "/customers/c-3", name="Other", email="quarry@mail.example") == 204


async def test_no_id_that_a_client_chooses_stops_a_subscription(server):
    async with server.client(bearer(tenant="ids")) as client:
        await bill(client, "%2E%2E", "Smithy")
        assert await issue(client, "i-1", "..", 1) == 204
        assert await pay(client, "p" * 512, "i-1", 1) == 422
        for id in "issue", "%2E%2E", "😀" * 100:
            assert await pay(client, id, "i-1", 1) == 204
        assert (await rows(client, "invoice"))["i-1"]["paid"] == 3
        wait_until(lambda: len(emails(server, "smithy@")) == 3, "the e-mails", 30)


async def test_closing_an_account_erases_its_tenant_and_no_other(server):
    async with server.client(bearer(tenant="goes")) as goes, server.client(bearer(tenant="stays")) as stays:
        for client, name in (goes, "Foundry"), (stays, "Brewery"):
            await bill(client, "c-1", name, "i-1")
            assert await pay(client, "p-1", "i-1", 4) == 204
        wait_until(lambda: emails(server, "brewery@"), "the e-mails", 30)
        [email] = emails(server, "foundry@")

        assert (await goes.delete("/account")).status_code == 204
        for model in "customer", "invoice", "payment", "balance":
            assert (len(await rows(goes, model)), len(await rows(stays, model))) == (0, 1)
        wait_until(lambda: not email.parent.exists(), "the mailer's erasure", 30)
        assert emails(server, "brewery@")
        await bill(goes, "c-2", "Foundry")
        assert [await issue(goes, id, "c-2", 1) for id in ("i-1", "i-2")] == [410, 204]


async def test_copied_to_postgresql_two_processes_apply_each_request_once(tmp_path, postgres_url):
    headers, numbers = bearer(tenant="moving"), range(1, 7)
    with serving(tmp_path / "sqlite") as old:
        async with old.client(headers) as client:
            await bill(client, "c-0", "Quarry", "i-99")
            await client.delete("/customers/c-0")
            for n in numbers:
                await bill(client, f"c-{n}", f"Mill{n}", f"i-{n}")
                assert await pay(client, f"old-{n}", f"i-{n}", 10 if n == 1 else 3) == 204
        wait_until(lambda: len(emails(old, "mill")) == len(numbers), "the e-mails", 30)
    shell(old, f"wowquery copy --to '{postgres_url}'")

    async def race(send, *requests):
        """Send each request twice to each process, all at once, and return the one answer that each gets."""
        sent = [asyncio.gather(*(send(client, *it) for client in (one, two) * 2)) for it in requests]
        answers = [set(each) for each in await asyncio.gather(*sent)]
        assert [len(each) for each in answers] == [1] * len(requests)
        return [each.pop() for each in answers]

    def register(client, id, name, email):
        return put(client, f"/customers/{id}", name=name, email=f"{email}@mail.example")

    with (
        serving(tmp_path / "one", WOW_STORES_MAIN_URL=postgres_url) as first,
        serving(tmp_path / "two", WOW_STORES_MAIN_URL=postgres_url) as second,
    ):
        async with first.client(headers) as one, second.client(headers) as two:
            repeated = [("c-1", "Mill1", "mill1"), ("c-0", "Quarry", "quarry"), ("taken", "Mill", "MILL2")]
            rivals = [(f"new-{email}", "Kiln", email) for email in ("kiln", "Kiln", "KILN")]
            answers = await race(register, *repeated, *rivals)
            assert (answers[:3], sorted(answers[3:])) == ([204, 410, 409], [204, 409, 409])

            rivals = [(f"new-{n}", f"c-{n}", 7) for n in numbers]
            answers = await race(issue, ("i-1", "c-1", 1), ("taken", "c-1", 99), *rivals)
            assert (answers[:2], sorted(answers[2:])) == ([204, 409], [204] + [409] * 5)

            # The first invoice is paid, and each of the others has room for three of its five new payments.
            repeated = [(f"old-{n}", f"i-{n}", 10 if n == 1 else 3) for n in numbers]
            rivals = [(f"new-{n}-{k}", f"i-{n}", 2) for k in range(5) for n in numbers]
            answers = await race(pay, *repeated, *rivals)
            accepted = {id for (id, _, _), it in zip(repeated + rivals, answers, strict=True) if it == 204}
            assert (answers[:6], Counter(answers[6:])) == ([204] * 6, {204: 15, 409: 15})

            invoices, payments = await rows(one, "invoice"), await rows(two, "payment")
            assert payments.keys() == accepted
            assert [invoices[f"i-{n}"]["paid"] for n in numbers] == [10, 9, 9, 9, 9, 9]
            assert sorted(it["number"] for it in invoices.values()) == [*numbers, 7, 99]
            assert invoices["i-99"]["billed_to"] == "(forgotten)"
            assert len(await rows(two, "customer")) == len(numbers) + 1
            owed = Counter()
            for id, invoice in invoices.items():
                assert invoice["paid"] == sum(
                    it["amount"] for it in payments.values() if it["invoice_id"] == id
                )
                owed[invoice["customer_id"]] += invoice["total"] - invoice["paid"]
            for client in one, two:
                assert {id: it["owed"] for id, it in (await rows(client, "balance")).items()} == owed
        wait_until(
            lambda: len(emails(first, "received 2 ") + emails(second, "received 2 ")) >= 15, "the e-mails", 30
        )
    # Each process has an outbox of its own, so this is every delivery since the copy.
    assert len(emails(first, "") + emails(second, "")) == 15
