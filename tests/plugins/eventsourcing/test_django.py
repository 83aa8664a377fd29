"""Applications on the package `eventsourcing-django`, which `nox -s lowest` installs."""

import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.manual import ROOT
from tests.plugins.eventsourcing.oracle import run_manual

pytestmark = pytest.mark.skipif(not find_spec("eventsourcing_django"), reason="it needs eventsourcing 9.4")

SITE = """
import django.conf, django.core.management

database = {"ENGINE": "django.db.backends.sqlite3", "NAME": "site.db"}
django.conf.settings.configure(DATABASES={"default": database}, INSTALLED_APPS=["eventsourcing_django"])
django.setup()
django.core.management.call_command("migrate", verbosity=0)
"""


def test_a_site_is_followed_through_transactions_and_outages(url):
    command = [sys.executable, "-m", "tests.plugins.eventsourcing.django_site", url]
    site = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=120)
    assert site.returncode == 0, site.stderr


def test_the_manuals_example_runs(tmp_path):
    run_manual("eventsourcing_django", tmp_path, SITE)
