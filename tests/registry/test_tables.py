"""A table as people really save it gives the clean file's records, or an error that names the cause."""

import gzip
import json

import numpy as np
import pytest

from models_registry.data.opening import open_records
from models_registry.feed import plan_feed
from seepage.errors import InputError
from seepage.schemas.datasets import DatasetSpec
from seepage.schemas.models import Inputs
from tests.support.samples import people, write_zip

FRAME = people(40)
CLEAN = FRAME.to_csv(index=False)
HEADER, _, BODY = CLEAN.partition("\n")
MODEL = Inputs(kind="table", columns=["age", "hours_per_week", "income", "job"])


def read(content, tmp_path, **spec):
    (tmp_path / "table").write_bytes(content if isinstance(content, bytes) else content.encode())
    records = open_records(tmp_path / "table", DatasetSpec(**spec))
    return records, records.describe()


def seen_by_model(content, tmp_path, **spec):
    records, info = read(content, tmp_path, **spec)
    columns = plan_feed(MODEL, None, info, info).columns
    return records.fingerprints(columns).tolist(), records.annotations.read("label").texts().tolist()


SAVED = {
    "semicolons": FRAME.to_csv(index=False, sep=";"),
    "semicolons and decimal commas": FRAME.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "other letter case in a category": CLEAN.replace("Cook", "COOK", 3),
    "tabs": FRAME.to_csv(index=False, sep="\t"),
    "pipes": FRAME.to_csv(index=False, sep="|"),
    "BOM": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n  \n,,,,\n", 5) + ",,,,\n\n",
    "title": "Customers, März 2026\n\n" + CLEAN,
    "padded title with a BOM": "\ufeffCustomers,,,,\nExported,2026-01-02,,,\n,,,,\n" + CLEAN,
    "Excel's separator line": "sep=;\n" + FRAME.to_csv(index=False, sep=";"),
    "capitals": f"{HEADER.upper()}\n{BODY}",
    "spaces": CLEAN.replace(",", ", "),
    "everything quoted": FRAME.to_csv(index=False, quoting=1),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "question marks": FRAME.to_csv(index=False, na_rep="?"),
    "saved index": FRAME.to_csv(),
    "other order and an id": FRAME.assign(ID=range(40), note="x").iloc[:, ::-1].to_csv(index=False),
    "gzip": gzip.compress(CLEAN.encode()),
    "Parquet": FRAME.astype({"job": "category"}).set_index(FRAME.index[::-1] * 3).to_parquet(),
    "JSON Lines with NaN": "\n".join(map(json.dumps, FRAME.to_dict("records"))),
    "JSON Lines": FRAME.to_json(orient="records", lines=True),
    "JSON Lines with a BOM and blank lines": "\ufeff"
    + FRAME.to_json(orient="records", lines=True).replace("\n", "\r\n\r\n"),
}


@pytest.mark.parametrize("form", SAVED)
def test_the_same_records_however_they_are_saved(form, tmp_path):
    assert seen_by_model(SAVED[form], tmp_path) == seen_by_model(CLEAN, tmp_path)


@pytest.mark.parametrize("spec", [{"label": "5"}, {"columns": HEADER.split(",")}])
def test_a_table_without_a_header_keeps_its_first_record(spec, tmp_path):
    assert seen_by_model("|1x3 a remark\n" + BODY, tmp_path, **spec) == seen_by_model(CLEAN, tmp_path)


def test_a_folder_of_parts_is_one_table(tmp_path):
    parts = {"t/part-0.parquet": FRAME[:9].to_parquet(), "t/part-1.parquet": FRAME[9:].to_parquet(), "t/_SUCCESS": ""}
    assert seen_by_model(write_zip(tmp_path / "z", parts).read_bytes(), tmp_path) == seen_by_model(CLEAN, tmp_path)


def test_text_keeps_its_commas_quotes_and_line_breaks(tmp_path):
    records, info = read('review,label\n"One; two, ""three""\nfour",1\nplain; text,0\n', tmp_path)
    assert records.frame[info.roles["text"]].tolist() == ['One; two, "three"\nfour', "plain; text"]


@pytest.mark.parametrize("cell", ["1,234.5", "1.234,5", "1 234,5", "1\u00a0234,5", "1'234.5"])
def test_marks_between_thousands(cell, tmp_path):
    assert read(f"a;label\n{cell};x\n7;y\n", tmp_path)[0].frame["a"].tolist() == [1234.5, 7]


def test_long_ids_keep_every_digit(tmp_path):
    records, _ = read("id,label\n123456789012345678901,a\n123456789012345678902,b\n", tmp_path)
    assert len(records.annotations.read("id").values) == 2


@pytest.mark.parametrize(("decimal", "values"), [(".", [1234, 5678]), (",", [1.234, 5.678])])
def test_an_ambiguous_comma_is_asked_about(decimal, values, tmp_path):
    content = "a;label\n1,234;x\n5,678;y\n"
    with pytest.raises(InputError, match="thousands or decimals"):
        read(content, tmp_path)
    assert np.allclose(read(content, tmp_path, decimal=decimal)[0].frame["a"], values)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("\n\n", "empty"),
        (HEADER + "\n", "no records"),
        (CLEAN + "Total: 40\n", "Line 42 has 1 cells"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (CLEAN.replace("Cook", "Köchin").encode("cp1252"), "UTF-8"),
        ("a,a,label\n1,2,x\n", "more than one column named 'a'"),
        ("a,y,target\n1,2,3\n", "could be the label"),
        ("a,label\n1,x\n2,\n", "no label"),
        ("a,label\ninf,x\n", "infinity"),
        (FRAME.assign(label=FRAME["hours per week"]).to_csv(index=False), "regression"),
        ('{"a": 1, "labels": [1, 2]}\n', "Multi-label"),
        ('{"a": 1}\n\n{"a": 2,}\n', "Line 3 is not JSON"),
        ('[{"a": 1}]', "JSON Lines"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_table_names_the_cause(content, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        read(content, tmp_path)


def test_a_missing_column_is_named(tmp_path):
    with pytest.raises(InputError, match="lacks the columns 'income'"):
        seen_by_model(FRAME.drop(columns="income").to_csv(index=False), tmp_path)
