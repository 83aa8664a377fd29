import os
import shutil
import subprocess
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples/attach"


def test_the_report_reads_what_the_application_wrote_in_each_run(tmp_path):
    folder = shutil.copytree(EXAMPLE, tmp_path / "attach", ignore=shutil.ignore_patterns("*.db*"))
    environment = {name: value for name, value in os.environ.items() if not name.startswith("WOW_")}

    def report():
        command = [sys.executable, "report.py"]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.splitlines()

    page, fees, *past = report()
    assert (page, fees[-7:]) == ("2 can sit: Fido, Rex", ": 45.00")
    assert past == ["Fido at version 2: ['sit']", "Fido now: ['sit', 'roll over']"]
    assert report()[0] == "4 can sit: Fido, Fido, Rex, Rex"


def test_the_attachment_takes_under_ten_lines():
    assert len((EXAMPLE / "queries.py").read_text().splitlines()) < 10
