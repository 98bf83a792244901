"""CSV and JSON, as people save them."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from file_support import assert_same, refused
from numpy.random import Generator

import tensorn as tn
from tensorn.io import _json

pytestmark = pytest.mark.once
NAN = float("nan")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        '1.5,"2"\r\n-3,4E-1\r\n\r\n',
        "1.5,2\r-3,.4",
        "1,5;2\n-3;0,4\n",
        "1.5;2\n-3;0.4\n",
        '"1,5";"2"\n"-3";"4,0E-01"\n',
        "1.5\t2\n-3\t0.4\n",
        "1,5\t2\n-3\t0,4\n",
        " 1.5 ,\t+2\n-3,\t0.4 \n",
        "a,b,\n1.5,2,\n-3,0.4,\n",
        '"1.5","2"\n""\n"-3","0.4"\n',
        "sep=;\n1,5;2\n-3;0,4\n",
        'Résumé of run 3; final, checked\n\n"größe, cm",b\n1.5,2\n,\n  \n-3,0.4\n',
        'Export 01.02.2024\n"two\nlines";x1\n;\n1,5;2\n-3;0,4\n;\n',
    ],
)
def test_csv_dialects(text: str, encoding: str, tmp_path: Path) -> None:
    (path := tmp_path / "DATA.CSV").write_bytes(text.encode(encoding))
    assert_same(tn.load(path), [[1.5, 2], [-3, 0.4]])


@pytest.mark.parametrize(
    ("text", "want"),
    [
        ("2.5", 2.5),
        ("1,2\n", [1.0, 2]),
        ("x\n1\n\n2\n", [[1.0], [2]]),
        (',1,\n2,"",3\n', [[NAN, 1, NAN], [2, NAN, 3]]),
        ('x\n""\n1\n\n""\n2\n', [[NAN], [1], [NAN], [2]]),
        ("a,b\n1,\n2,\n", [[1, NAN], [2, NAN]]),
        ("1.234;2\n0.125;3\n", [[1.234, 2], [0.125, 3]]),
        ("\t1\n2\t\n", [[NAN, 1], [2, NAN]]),
        ("nan,-nan,inf,-Infinity,\u22121", [NAN, NAN, np.inf, -np.inf, -1]),
    ],
)
def test_csv_shapes_and_special_cells(text: str, want: Any, tmp_path: Path) -> None:
    (path := tmp_path / "x.txt").write_text(text, "utf-8")
    assert_same(tn.load(path, format="csv"), want)
    refused(path, "name the format")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a,b\n1,2\n\n3\n", "line 4 has 1 cells, but line 2 has 2"),
        ("1,2\n3,4x\n", "line 2, column 2: '4x'"),
        ("1,2\ntotal,\n", "line 2, column 1"),
        ("1,2\n# note\n", "line 2, column 1"),
        ("1_0,2\n", "line 1, column 1"),
        ("1.234,5;2.345,6\n1;2\n", "line 1, column 1"),
        ("5%,6%\n1,2\n", "line 1, column 1"),
        ("1.234;2\n3;4,5\n", "line 2 has '4,5' and line 1 has '1.234'"),
        ('"1,234",2\n', "line 1.*thousands"),
        ("1,234\t2\n", "line 1.*thousands"),
        ('"title\n1,2\n3,"4"\n5,6\n', "line 1: a quote"),
        ("1;2\n3;12.000\n", "line 2 has '12.000'.*thousands"),
        ("loss\n#DIV/0!\n1\n", "line 2, column 1"),
        ("loss\nn/a\n1\n", "line 2, column 1"),
        ("loss\n\uff11\uff0e5\n1\n", "line 2, column 1"),
        ("1 x\n3 y\n", "no line has numbers"),
        ("", "empty"),
    ],
)
def test_csv_errors_give_the_line(text: str, words: str, tmp_path: Path) -> None:
    refused(tmp_path / "x.csv", words, text.encode())


@pytest.mark.parametrize(("suffix", "form"), [(".csv", "{}"), (".json", "[{}]")])
def test_integers_are_exact(suffix: str, form: str, tmp_path: Path) -> None:
    (path := tmp_path / f"x{suffix}").write_text(form.format("9007199254740993.0,1e3,-7"))
    assert tn.load(path, dtype="int64").tolist() == [2**53 + 1, 1000, -7]
    for cell in ("256", "-1", "1.5", "NaN", "1e999999999"):
        refused(path, "uint8 cannot hold", form.format(f"1,{cell}").encode(), dtype="uint8")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize(
    "text", ["[[1, null],\r\n[NaN, -Infinity]]", '{"shape":[2,2.0],"data":[1,null,null,-1e999]}']
)
def test_json_forms(text: str, encoding: str, tmp_path: Path) -> None:
    (path := tmp_path / "no suffix").write_bytes(text.encode(encoding))
    assert_same(tn.load(path), [[1, NAN], [NAN, -np.inf]])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[[1, 2], [3]]", r"item \[1\] is not a list of 2"),
        ("[1, [2]]", r"item \[1\] is a list"),
        ('[[1, "2"]]', r"item \[0\]\[1\] is the text '2'"),
        ('{"data": [1, 2], "shape": [3]}', "takes 3 numbers"),
        ('{"data": [1], "shape": [-1]}', "non-negative"),
        ('{"data": [1], "data": [2], "shape": [1]}', "twice"),
        ('{"model_type": "bert"}', "'model_type'"),
        ("[1,\n2,,]", "line 2, column 3"),
        ("[1, 2", "truncated"),
        ("[" * 33 + "]" * 33, "nesting"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_json_errors(text: str, words: str, tmp_path: Path) -> None:
    refused(tmp_path / "x.json", words, text.encode())


@pytest.mark.parametrize("shape", [(70_000,), (2, 1, 30_000), (9000, 2, 3), (1, 20, 2000)])
@pytest.mark.parametrize("form", ["{0}", '{{"shape": {1}, "data": {0}, "note": {{"data": 1}}}}'])
def test_long_json_is_not_parsed_whole(shape, form, tmp_path, rng, monkeypatch):
    x = rng.integers(-(2**63), 2**63, shape)
    text = form.format(json.dumps(x.tolist(), indent=len(shape) % 2 or None), list(shape))
    (path := tmp_path / "x.json").write_text(text)
    monkeypatch.delattr(_json, "_read_whole")
    assert_same(tn.load(path), x.astype("d"))
    assert_same(tn.load(path, dtype="int64"), x)


def test_json_means_the_same_in_any_window(tmp_path, rng, monkeypatch):
    path = tmp_path / "x.json"
    for _ in range(400):
        text = json.dumps(rng.integers(0, 99, rng.integers(1, 4, rng.integers(1, 4))).tolist())
        at, change = rng.integers(1, len(text)), rng.choice(["", "[", "]", ",", " ", "[]", "1"])
        path.write_text(text := text[:at] + change + text[at + rng.integers(2) :])
        monkeypatch.setattr(_json, "_WINDOW", int(rng.integers(4, 30)))
        try:
            want = np.array(json.loads(text), "d")
        except ValueError:
            refused(path, "JSON|list")
        else:
            assert_same(tn.load(path), want)


def test_other_programs_read_our_text(tmp_path: Path, rng: Generator) -> None:
    x = rng.standard_normal((301, 131)).astype("f")
    x[0, :3] = np.inf, -np.inf, np.nan
    tn.save(path := tmp_path / "x.csv", x)
    assert_same(np.loadtxt(path, delimiter=","), x.astype("d"))
    tn.save(path := tmp_path / "x.json", x)
    parsed = json.loads(path.read_text(), parse_constant=pytest.fail)
    assert_same(np.array(parsed["data"], "d").reshape(parsed["shape"]), x.astype("d"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_long_spreadsheet(encoding: str, tmp_path: Path, rng: Generator) -> None:
    x = rng.integers(-(10**6), 10**6, (12_000, 3)) / 8
    lines = ["größe;b;c", *(";".join(map(repr, row)).replace(".", ",") for row in x.tolist())]
    (path := tmp_path / "x.csv").write_bytes("\r\n".join(lines).encode(encoding))
    assert_same(tn.load(path), x)
    refused(path, "line 12002, column 2", "\r\n".join([*lines, "1;x;3"]).encode(encoding))
