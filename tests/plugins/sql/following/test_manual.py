"""Runs the parts of the manual's page that need Django or a PostgreSQL server."""

import json
import subprocess
import sys

import pytest
from sqlalchemy import make_url

from tests.accounts import balances
from tests.manual import ROOT, fences
from tests.plugins.sql.following.conftest import following
from tests.plugins.sql.following.event_stores import Marten, MessageDb

BLOCKS = [it.content for it in fences(ROOT / "docs/following-tables.md")]

SETTINGS = """
import json, sys, django
from django.conf import settings
settings.configure(DATABASES={"default": json.loads(sys.argv[1])}, INSTALLED_APPS=["bank"], USE_TZ=True)
django.setup()
"""
USE = """
from uuid import uuid4
from django.db import models, transaction
from wowquery import QueryPlane

with connection.schema_editor() as editor:
    editor.create_model(AccountEvent)
id = uuid4()
with QueryPlane([accounts]).blocking() as plane:
    rows = plane.api.trusted().strong().snapshots(accounts)
    AccountEvent.objects.create(account=id, type="Deposited", data={"amount": 1})
    with transaction.atomic():
        last = AccountEvent.objects.create(account=id, type="Deposited", data={"amount": 2})
        assert rows.get(id).state == Account(1)
    row = rows.get(str(id))
    assert (row.aggregate_id, row.version, row.state) == (str(id), 2, Account(3))
    assert abs(row.last_event_time - last.created).total_seconds() < 0.001

    models.BooleanField(default=False).contribute_to_class(AccountEvent, "sent")
    with connection.schema_editor() as editor:
        editor.add_field(AccountEvent, AccountEvent._meta.get_field("sent"))
    AccountEvent.objects.update(sent=True)
    AccountEvent.objects.create(account=id, type="Deposited", data={"amount": 4})
    assert rows.get(id).state == Account(7)
"""


def block(text):
    [found] = [it for it in BLOCKS if text in it]
    return found


def test_the_recipe_follows_a_django_model(events, tmp_path):
    url, engine = make_url(events.url), "sqlite3" if events.is_sqlite else "postgresql"
    database = {"ENGINE": f"django.db.backends.{engine}", "NAME": url.database}
    database |= {
        "USER": url.username,
        "PASSWORD": url.password,
        "HOST": url.host,
        "PORT": str(url.port or ""),
    }
    (tmp_path / "bank").mkdir()
    (tmp_path / "bank/models.py").write_text(block("models.Model"))
    parts = SETTINGS, BLOCKS[0], "from bank.models import AccountEvent", block("settings_dict"), USE
    (tmp_path / "main.py").write_text("\n".join(parts))
    # Django's settings are those of a whole process.
    command = [sys.executable, "main.py", json.dumps(database)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("source", ["message_db(url", "marten(url"])
async def test_the_ready_made_sources_are_attached_as_shown(
    emptied_postgres_url, tmp_path, monkeypatch, source
):
    MessageDb(emptied_postgres_url).write("account-1", metadata={"properties": {"tenant": "t"}})
    Marten(emptied_postgres_url, id="varchar").append("1", of="bank_account")
    monkeypatch.chdir(tmp_path)
    page = {"__name__": __name__, "url": emptied_postgres_url}
    exec(f"{BLOCKS[0]}\napp.close()\n{block(source)}", page)
    async with following(page["accounts"]) as plane:
        assert await balances(plane, page["accounts"]) == {"1": 1}
