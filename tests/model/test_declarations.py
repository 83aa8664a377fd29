import json
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated

import attrs
import msgspec
import pydantic
import pytest

from tests.model.models import KINDS, define, model_of
from wowquery.errors import ModelError, WowError
from wowquery.model.caller import Caller
from wowquery.model.dataset import Dataset
from wowquery.model.dataset_file import datasets_in
from wowquery.model.markers import Index, Sensitive, Text
from wowquery.model.schema.text import case_variants, fold_case, passages


@pytest.mark.parametrize(
    ("annotation", "advice"),
    [
        (define("dataclass", "A", a=int) | define("dataclass", "B", b=int), "Literal"),
        (str | datetime, "told apart"),
        (complex, "cannot be stored"),
        ("Missing", "cannot be resolved"),
        (Annotated[int, Sensitive()], "optional"),
        (Annotated[int, Text()], "for text"),
        (Annotated[str, Index(then=["state.itt"])], "did you mean state.it"),
    ],
)
def test_a_type_that_cannot_be_served_is_refused_with_advice(annotation, advice):
    with pytest.raises(ModelError, match=advice):
        model_of(define("dataclass", it=annotation))


def test_the_fingerprint_follows_only_what_is_stored():
    def of(annotation, kind="dataclass", **options):
        return model_of(define(kind, it=annotation), **options).fingerprint

    assert all(of(Annotated[str, Index(), Sensitive()], kind) == of(str, kind) for kind in KINDS)
    assert len({of(str, kind, track_code=False) for kind in KINDS}) == 1
    assert len({of(str), of(int), of(str | None), of(Annotated[str, Text()]), of(str, revision=2)}) == 5


def test_text_is_folded_and_split():
    cls = define("dataclass", notes=Annotated[list[str], Text()])
    model = model_of(cls)
    keys = {"state": model.state_codec.encode(cls(["L'École_2", "-"])).keys}
    assert passages(model.snapshots.schema, keys) == {"state.notes": ["l école 2"]}
    assert (fold_case("ΟΔΟΣẞ"), set(case_variants("ς"))) == ("οδοσß", set("σςΣ"))


@pytest.mark.parametrize("given", [{"tenant": None}, {"owner": ""}, {"space": True}, {"reveal": "false"}])
def test_a_missing_value_never_widens_a_caller(given):
    with pytest.raises(WowError, match=next(iter(given))):
        Caller(**given)


def test_a_dataset_must_say_whose_rows_it_holds():
    with pytest.raises(ModelError, match="shared=True"):
        Dataset("a.b", row=define("dataclass", n=int), table="t")


def test_a_dataset_is_read_from_a_file_with_a_bom(tmp_path):
    columns = {"Seen At": "instant", "pin": {"type": "text", "sensitive": "display"}}
    file = tmp_path / "wow" / "dataset" / "shop.visits.json"
    file.parent.mkdir(parents=True)
    file.write_text(json.dumps({"table": "t", "shared": True, "columns": columns}), "utf-8-sig")
    [dataset] = datasets_in(tmp_path)
    rows = dataset.rows.rows([dataset.rows.record({"Seen At": 0, "pin": "12"})], False)
    assert (dataset.name, rows) == (
        "shop.visits",
        [{"Seen At": datetime(1970, 1, 1, tzinfo=UTC), "pin": "**"}],
    )


@pytest.mark.parametrize(
    ("bases", "decorate"),
    [((), dataclass), ((), attrs.define), ((msgspec.Struct,), None), ((pydantic.BaseModel,), None)],
)
def test_a_marker_given_as_a_default_is_refused_since_it_would_mask_nothing(bases, decorate):
    class Contact(*bases):
        phone: str = Sensitive()

    with pytest.raises(ModelError, match=r"phone.*Annotated\[T, Sensitive\(\)\]"):
        model_of(decorate(Contact) if decorate else Contact)
