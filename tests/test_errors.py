import pytest

from wowquery import AggregateNotFound, DatasetNotFound, NotFound, UnknownQuery, WowError, errors


@pytest.mark.parametrize(
    ("error", "code"),
    [
        (NotFound, "wow.query.not-found"),
        (AggregateNotFound, "wow.aggregate.not-found"),
        (DatasetNotFound, "wow.query.dataset-not-found"),
        (UnknownQuery, "wow.query.unknown-query"),
    ],
)
def test_a_kind_of_not_found_keeps_its_own_code(error, code):
    assert (error.code, error.status) == (code, 404)


def test_not_found_catches_just_the_errors_of_status_404():
    for each in vars(errors).values():
        if isinstance(each, type) and issubclass(each, WowError):
            assert issubclass(each, NotFound) == (each.status == 404), each
