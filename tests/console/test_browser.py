"""The console in a real Chromium, against a server on loopback."""

import asyncio
import json
import os
import re
import shutil
import sqlite3
import sys
from contextlib import asynccontextmanager, closing
from decimal import Decimal
from subprocess import PIPE

import pytest
import pytest_asyncio
from playwright.async_api import async_playwright, expect
from starlette.applications import Starlette
from starlette.routing import Mount

from tests.gateway import billing
from tests.gateway.shop import PHONE, Line, Order, Paid, Placed, Status, orders, until
from tests.http.processes import running
from tests.http.shop import listening, notes, visits
from wowquery import Caller, Commit
from wowquery.testing import memory_plane

pytestmark = [pytest.mark.slow, pytest.mark.asyncio(loop_scope="module")]
expect.set_options(timeout=20_000)

TOKEN = "a+b/c'$d=="
PREFIX = "/deep/query plane"
MARKUP = "<img src=x onerror=document.title=1><b>&amp;</b>"
AWKWARD = "it's \"\"\" ''' $(exit) `exit` \\n ! é😀 \\"
HUGE, EXACT = 2**63 - 1, "12345678901234567890.1234567890"


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    program = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "install Chromium, or set CHROMIUM to its path"
    async with async_playwright() as playwright:
        launched = await playwright.chromium.launch(executable_path=program, args=["--disable-quic"])
        yield launched
        await launched.close()


class Console:
    def __init__(self, page):
        self.page = page
        self.rows = page.locator("#panel tbody tr")
        self.summary = page.locator("#panel .note")
        self.problem = page.get_by_role("alert")
        self.requested = []
        page.on("request", lambda request: self.requested.append(request.url))

    def control(self, label):
        return self.page.get_by_label(label, exact=True).last

    async def press(self, name, role="button"):
        await self.page.get_by_role(role, name=name, exact=True).last.click()

    async def choose(self, **choices):
        for label, choice in choices.items():
            await self.control(label.replace("_", " ")).select_option(choice)

    async def condition(self, field, operator, **operands):
        await self.press("+ Condition")
        await self.choose(Field=field, Operator=operator)
        for label, text in operands.items():
            await self.control(label).fill(text)

    async def shows(self, *ids):
        await expect(self.rows.locator("td:first-child")).to_have_text(list(ids))


@asynccontextmanager
async def tab(browser, address):
    """It fails on any script error, refusal by the content policy, or request to another origin."""
    async with await browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        page, faults = await context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda said: "Failed to load" in said.text or faults.append(said.text))
        console = Console(page)
        await page.goto(address)
        yield console
        assert not faults
        origin = re.match(r"http://[^/]+/", address)[0]
        assert all(
            url.startswith(origin) and "token" not in url.partition("#")[0] for url in console.requested
        )


def signed_in(request):
    given = (
        request.headers.get("Authorization") == f"Bearer {TOKEN}" or request.cookies.get("session") == "ann"
    )
    return Caller(tenant="acme") if given else None


@asynccontextmanager
async def opened(browser, states, ending=f"#token={TOKEN}", models=(orders,), **wow):
    plane = memory_plane(models, overrides={"wow": {"http": {"console": {"enabled": True}}, **wow}})
    app = Starlette(routes=[Mount(PREFIX, plane.asgi(caller=signed_in))])
    async with plane, listening(app) as client:
        await plane.append_all(orders, [Commit(id, [Placed(it)], tenant="acme") for id, it in states.items()])
        await plane.append(orders, "foreign", [Placed(Order())], tenant="rival")
        async with tab(browser, f"{client.base_url}{PREFIX}/wow/console{ending}") as console:
            yield plane, console


async def test_the_address_that_the_demo_prints_works_at_once(browser, tmp_path):
    with running(tmp_path, "wowquery", "demo", "--serve", "--port", "0", TMPDIR=str(tmp_path)) as server:
        async with tab(browser, server.said(r"http://\S+#token=\w+(?=\n)")) as console:
            await expect(console.summary).to_have_text("1–15 of 210")
            assert console.page.url == f"{server.url}/wow/console"
            await console.page.reload()
            await expect(console.summary).to_have_text("1–15 of 210")


async def test_a_caller_is_a_pasted_token_or_a_cookie(browser):
    async with opened(browser, {"mine": Order()}, ending="/") as (_, console):
        await expect(console.problem).to_contain_text("wow.auth.unauthenticated")
        await console.page.keyboard.type(f"Bearer {TOKEN}\n")
        await console.shows("mine")
        await console.control("Bearer token").fill("")
        await console.press("Connect")
        await expect(console.problem).to_contain_text("wow.auth.unauthenticated")
        await expect(console.rows.first).to_be_hidden()
        await console.page.evaluate("document.cookie = 'session=ann; path=/'")
        await console.press("Connect")
        await expect(console.rows.first).to_be_visible()


async def test_records_are_filtered_sorted_and_paged(browser):
    states = {
        f"o{n:02}": Order(total=Decimal(n), lines=[Line(f"s{n % 2}")], labels={"size": str(n)})
        for n in range(40)
    }
    async with opened(browser, states) as (_, console):
        await console.condition("state.total", "between", From="2", To="35")
        await console.condition("state.lines", "element-match")
        await console.condition("sku", "in", Values="s1\nother\n")
        await console.press("Run")
        await expect(console.summary).to_have_text("1–15 of 17")
        await console.press("total")
        await console.press("total")
        await console.press("Next →")
        await console.shows("o05", "o03")
        await expect(console.page.get_by_role("button", name="Next")).to_be_disabled()
        await console.page.get_by_role("button", name="+ Group").first.click()
        await console.choose(Combine="or")
        await console.condition("state.labels.*", "eq", Key="size", Value="7")
        await console.condition("aggregateId", "starts-with", Value="o2")
        await console.press("Run")
        await console.shows("o29", "o27", "o25", "o23", "o21", "o07")


async def test_references_are_included_filtered_sorted_and_grouped_by(browser):
    models = orders, billing.customers, billing.tags, billing.invoices, billing.balances
    async with opened(browser, {}, models=models) as (plane, console):
        for model, states in billing.ROWS.items():
            await billing.store(plane, model, states)
        await expect(console.control("Model").locator(":checked")).to_have_text("shop.order · snapshots")
        await console.choose(Model="billing.balance · projection")
        await expect(console.page.get_by_role("tab")).to_have_text(["Records", "Chart"])
        await console.choose(Model="billing.invoice · snapshots")
        await expect(console.page.get_by_role("tab", name="Timeline")).to_be_visible()
        await console.choose(Include="customer")
        await console.condition("refs.customer.state.rank", "gt", Value="0")
        await console.press("Run")
        await console.press("customer.name")
        await console.shows("i2", "i1")
        await expect(console.rows.first).to_contain_text("Ann")
        await console.press("+ Condition")
        await console.choose(Field="(one of refs.tags)")
        await console.condition("state.label", "eq", Value="Big")
        await console.press("Run")
        await console.shows("i1")
        await console.press("Chart", "tab")
        await console.choose(Group_by="refs.customer.state.name")
        await expect(console.rows).to_have_text(["Bob1"])
        await console.choose(Model="crm.customer · snapshots")
        await console.press("+ Condition")
        await console.choose(Field="(customer of a billing.invoice)")
        await console.condition("state.total", "eq", Value="20")
        await console.press("Run")
        await console.shows("ann")


async def test_text_stays_text_and_numbers_keep_every_digit(browser):
    odd = Order(note=MARKUP, items=HUGE, total=Decimal(EXACT), phone=PHONE)
    async with opened(browser, {f"{MARKUP}/?#": odd, "near": Order(items=HUGE - 1)}) as (_, console):
        await console.condition("state.items", "eq", Value=str(HUGE))
        await console.press("Run")
        await console.shows(f"{MARKUP}/?#")
        for text in (MARKUP, str(HUGE), EXACT, "******1234"):
            await expect(console.page.get_by_role("cell", name=text, exact=True)).to_be_attached()
        await console.press("Whole record")
        await expect(console.page.get_by_role("dialog")).to_contain_text(f'"total": {EXACT}')
        await console.page.keyboard.press("Escape")
        await console.press(f"{MARKUP}/?#")
        await expect(console.rows.filter(has_text="state.note")).to_have_text(f"state.note{MARKUP}")
        await console.press("Chart", "tab")
        await console.choose(Group_by="state.note", Measure="max of state.items")
        await expect(console.rows).to_have_text([f"{MARKUP}{HUGE}"])


async def test_a_problem_is_shown_as_the_server_words_it(browser):
    async with opened(browser, {"o": Order()}) as (_, console):
        await console.condition("state.total", "gt", Value="<b>much</b>")
        async with console.page.expect_response(lambda response: response.status == 400) as refused:
            await console.press("Run")
        [violation] = (await (await refused.value).json())["violations"]
        await expect(console.problem).to_contain_text(f"{violation['path']} {violation['message']}")
        await console.shows()
        await console.press("Remove")
        await console.press("Run")
        await console.shows("o")
        await expect(console.problem).to_be_empty()


async def test_a_chart_is_drawn_to_scale_and_watched_across_holds(browser):
    states = {"a": Order(total=Decimal(30)), "b": Order(Status.PAID, Decimal(-10), lines=[Line("mug", 3)])}
    async with opened(browser, states, query={"stream": {"max-hold": "100ms"}}) as (plane, console):
        await console.press("Chart", "tab")
        await console.choose(Measure="sum of state.total")
        await expect(console.rows).to_have_text(["OPEN30.00", "PAID-10.00"])
        up, down = [await bar.bounding_box() for bar in await console.page.locator(".mark").all()]
        assert (up["width"], up["x"]) == pytest.approx((3 * down["width"], down["x"] + down["width"]), abs=1)
        await console.press("Watch live", "checkbox")
        await until(lambda: sum(url.endswith("/watch") for url in console.requested) > 1)
        await plane.append(orders, "a", [Paid()], tenant="acme")
        await expect(console.rows).to_have_text(["PAID20.00"])
        await console.choose(Over="state.lines", Measure="sum of quantity")
        await expect(console.rows).to_have_text(["mug3"])
        await console.press("Watch live", "checkbox")
        await expect(console.page.get_by_role("status")).to_contain_text("ms")
        await until(lambda: not plane.gateway.live_query_count)


async def test_a_cut_chart_a_bounded_total_and_a_time_each_say_what_they_are(browser):
    states = {f"o{n}": Order(note=str(n)) for n in range(4)}
    budget = {"max-list-size": 3, "count-limit": 3, "max-page-size": 2}
    async with opened(browser, states, query={"budgets": {"http": budget}}) as (_, console):
        await expect(console.page.get_by_text("of 3 or more")).to_be_visible()
        await expect(console.rows.first).to_contain_text(re.compile(r"\d\d:\d\d(\.\d+)?Z"))
        await console.press("Chart", "tab")
        await console.choose(**{"Group by": "state.note"})
        await expect(console.page.get_by_text("The first 3 groups")).to_be_visible()
        await console.choose(**{"Group by": "lastEventTime"})
        await expect(console.page.get_by_text("1 group, in UTC")).to_be_visible()


async def test_a_timeline_is_stepped_through_by_keyboard_past_the_list_limit(browser):
    budgets = {"budgets": {"http": {"max-list-size": 2}}}
    async with opened(browser, {"o": Order()}, query=budgets) as (plane, console):
        await plane.append(orders, "o", [Paid()], tenant="acme")
        await plane.append(orders, "o", [Placed(Order(Status.PAID, items=4))], tenant="acme")
        keys, changed = console.page.keyboard, console.page.locator(".changed")
        await console.page.get_by_role("tab", name="Records").press("ArrowLeft")
        await keys.press("Tab")
        await keys.type("o\n")
        await expect(console.summary).to_have_text("Version 1 of 2 or more")
        for key in ("Tab", "Tab", "Tab", "Enter"):
            await keys.press(key)
        await expect(changed).to_have_text(["state.statusOPENPAID"])
        await keys.press("Enter")
        await expect(changed).to_have_text(["state.itemsnull4"])
        await expect(console.summary).to_have_text("Version 3 of 3")


async def test_events_and_datasets_are_models_too(browser, tmp_path):
    file = tmp_path / "legacy.db"
    with closing(sqlite3.connect(file, isolation_level=None)) as connection:
        connection.execute("CREATE TABLE visits (id INTEGER, tenant TEXT, owner TEXT, note TEXT, phone TEXT)")
        connection.execute("INSERT INTO visits VALUES (7, 'acme', 'ann', 'hello', '555')")
    stores = {"legacy": {"url": f"sqlite:///{file}"}}
    async with opened(browser, {"o": Order()}, models=[orders, notes, visits], stores=stores) as (_, console):
        await console.shows("o")
        await console.choose(Model="desk.note · snapshots")
        await expect(console.summary).to_have_text("No records")
        await console.choose(Model="shop.order · events")
        await expect(console.rows).to_contain_text(["shop.order.Placed"])
        await console.choose(Model="shop.visit · dataset")
        await console.shows("7")
        await expect(console.page.get_by_role("tab")).to_have_text(["Records", "Chart"])
        await expect(console.control("Watch live")).to_be_disabled()


async def test_the_copied_command_and_program_both_run(browser):
    async def output_of_copy(*program, **variables):
        await console.press("Copy")
        await expect(console.page.get_by_role("button", name="Copied")).to_be_visible()
        code = await console.page.evaluate("navigator.clipboard.readText()")
        assert ("$d==" in code) != bool(variables)
        environment = os.environ | {"no_proxy": "127.0.0.1", "PYTHONUTF8": "1", **variables}
        process = await asyncio.create_subprocess_exec(*program, "-c", code, stdout=PIPE, env=environment)
        return (await process.communicate())[0].decode()

    states = {"wanted": Order(note=AWKWARD, total=Decimal(EXACT)), "other": Order(total=Decimal(EXACT))}
    async with opened(browser, states) as (_, console):
        await console.condition("state.note", "eq", Value=AWKWARD)
        await console.condition("state.total", "eq", Value=EXACT)
        await console.press("Run")
        await console.shows("wanted")
        for variables in ({"TOKEN": TOKEN}, {}):
            await console.control("With my token").set_checked(not variables)
            await console.choose(Language="curl")
            answer = json.loads(await output_of_copy("sh", **variables), parse_float=Decimal)
            assert [record["aggregateId"] for record in answer["list"]] == ["wanted"]
            await console.choose(Language="Python")
            assert await output_of_copy(sys.executable, **variables) == f"{answer}\n"


async def test_explain_says_which_store_answers_and_suggests_a_column_copy_for_a_chart(browser):
    async with opened(browser, {"o1": Order()}) as (_, console):
        await console.shows("o1")
        await console.press("Chart", "tab")
        await console.press("Explain")
        explanation = console.page.get_by_label("How the query runs")
        await expect(explanation).to_contain_text("It is answered by wow.stores.main.")
        await expect(explanation).to_contain_text('[wow.aggregates."shop.order".query.analytics]')
