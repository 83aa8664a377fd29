import re
from collections import Counter
from pathlib import Path

from wowquery.demo.orders import Paid, Placed
from wowquery.demo.shop import commits, registrations


def test_the_demo_ignores_its_folder_and_shows_real_answers(run, folder, monkeypatch):
    Path("settings.toml").write_text("not toml")
    monkeypatch.setenv("WOW_QUERY_ENABLED", "false")
    shown = run("demo")
    assert (shown.status, shown.err) == (0, "")
    assert list(folder.iterdir()) == [folder / "settings.toml"]
    theirs = len({commit.id for commit in commits() if commit.tenant == "globex"})
    assert f"{{'globex': {theirs}, 'acme': 0}}" in shown.out
    assert "******0101" in shown.out
    assert "20255501" not in shown.out
    assert re.findall(r"order-1 +(\d) +customer-1 +(\w+)", shown.out) == [("1", "OPEN"), ("3", "SHIPPED")]


def test_the_tour_shows_the_customers_who_have_paid_the_most_by_their_names(run):
    names = {commit.id: commit.events[0].name for commit in registrations()}
    totals, paid = {}, Counter()
    for commit in commits():
        match commit.events:
            case [Placed(lines=lines)]:
                totals[commit.id] = sum(line.price * line.quantity for line in lines)
            case [Paid()] if commit.tenant == "acme":
                paid[commit.owner] += totals[commit.id]
    shown = re.findall(r"^ +(customer-\d+) +(\w+ \w+) +\d+ +([\d.]+)", run("demo").out, re.MULTILINE)
    assert shown == [(id, names[id], str(total)) for id, total in paid.most_common(3)]


def test_each_order_has_its_customer_in_its_own_tenant():
    registered = {(commit.tenant, commit.id) for commit in registrations()}
    assert {(commit.tenant, commit.owner) for commit in commits()} <= registered
