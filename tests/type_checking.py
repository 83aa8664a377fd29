"""What a user's type checker says of a program."""

from pathlib import Path

import pytest
from mypy import api


def assert_well_typed(program, folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MYPYPATH", str(Path(__file__).parents[1]))
        patch.chdir(folder)
        Path("program.py").write_text(program)
        report, _, status = api.run(["--strict", "--follow-imports=silent", "program.py"])
    assert status == 0, report
