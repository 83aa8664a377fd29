from tests.settings.reference import MARK, PAGE, current_page


def test_the_reference_tables_are_current():
    page = PAGE.read_text(encoding="utf-8")
    assert MARK in page
    assert page == current_page(), "run: python -m tests.settings.reference"
