"""`ksubset sample` with strata and whole rows, and `ksubset estimate`, against NumPy's."""

import csv
import io
import json
import subprocess

import numpy as np
import pandas as pd
import pytest

import ksubset
from ksubset import _native
from tables import population

TABLE = population(1200, 5).assign(kind=lambda t: np.where(t["y"] > 2, "large", t["region"]))
UNBIASED = [name for name, traits in _native.sampling.designs.items() if traits["unbiased"]]


def run(words, text, status=0):
    done = subprocess.run(["ksubset", *words.split()], input=text.encode(), capture_output=True)
    assert done.returncode == status, done.stderr
    return (done.stderr if status else done.stdout).decode()


def estimates(words, sample):
    found = json.loads(run(f"estimate - --json {words}", sample))["estimates"]
    return {
        x["group"]: [float(x[key]) for key in ("estimate", "standard_error", "low", "high")]
        for x in found
    }


@pytest.mark.parametrize("design", UNBIASED)
@pytest.mark.parametrize("stratified", [False, True])
def test_a_sample_and_its_estimates_are_numpys(design, stratified):
    how = "--strata region" if stratified else "--whole-rows"
    sample = run(f"sample - --column size -k 90 --seed 4 --design {design} {how}", TABLE.to_csv())
    drawn = ksubset.sample(
        TABLE["size"].to_numpy(),
        90,
        design=design,
        seed=4,
        strata=TABLE["region"] if stratified else None,
    )
    rows, written = (
        TABLE.iloc[drawn.index],
        pd.read_csv(io.StringIO(sample), index_col=0),
    )
    pd.testing.assert_frame_equal(written[TABLE.columns], rows)
    assert written["sample_index"].tolist() == drawn.index.tolist()
    assert written["scale"].tolist() == drawn.scale.tolist()

    def ends(estimate, level=0.95):
        return pytest.approx(
            [estimate.value, estimate.standard_error, *estimate.interval(level)], nan_ok=True
        )

    y, x = rows["y"].to_numpy(), rows["size"].to_numpy()
    assert estimates("--column y", sample) == {None: ends(ksubset.horvitz_thompson(y, drawn))}
    assert ksubset.horvitz_thompson(written["y"], written)[:2] == pytest.approx(
        ksubset.horvitz_thompson(y, drawn)[:2]
    )
    ratio = ksubset.estimate_ratio(y, x, drawn)
    assert estimates("--column Y --per size --level 0.8", sample) == {None: ends(ratio, 0.8)}
    inside = {kind: (rows["kind"] == kind).to_numpy() * 1.0 for kind in rows["kind"]}
    counts = {kind: ends(ksubset.horvitz_thompson(own, drawn)) for kind, own in inside.items()}
    assert estimates("--by kind", sample) == counts
    means = estimates("--column y --mean --by kind", sample)
    for kind, own in inside.items():
        assert means[kind] == ends(ksubset.estimate_ratio(y * own, own, drawn))


def test_the_printed_table():
    sample = "shop,sales,probability\nb,1,0.5\na,2000000,1\nb,3,0.5\n"
    assert run("estimate - --column sales --by shop --design poisson", sample).splitlines() == [
        "shop    total  standard error     95% low  95% high  rows",
        "a     2000000               0     2000000   2000000     1",
        "b           8        4.472136  -0.7652254  16.76523     2",
    ]


def test_cells_stay_text_and_numbers_stay_numbers():
    cells = [
        "=1+1",
        "@x",
        "-2+3",
        "+41 79",
        "-inf",
        'a "b", c',
        "two\nlines",
        "007",
        "-5",
        "-1,234.5",
        "",
    ]
    table = pd.DataFrame({"=head": cells, "weight": 1.5, "group": "=g"}).to_csv(
        index=False, sep=";"
    )
    for how in ("--strata group", "--design priority"):
        header, *rows = csv.reader(
            io.StringIO(run(f"sample - -k 11 --seed 1 {how}", table)), delimiter=";"
        )
        assert header[:7] == [
            "'=head",
            "weight",
            "group",
            "probability",
            "scale",
            "sample_index",
            "sample_size",
        ]
        assert [row[0] for row in rows] == ["'" + cell for cell in cells[:5]] + cells[5:]
    found = json.loads(run("sample - --counts 20 --strata group --json", table))
    assert ([row[0] for row in found["rows"]], found["stratum"], found["k"]) == (
        cells,
        ["=g"] * 11,
        11,
    )


@pytest.mark.parametrize("how", ["--design priority", "--strata g", "--design priority --strata g"])
@pytest.mark.parametrize("first", [False, True])
def test_a_total_that_is_skipped_changes_nothing(how, first):
    rows = [f"{name},{i % 2},{11 + 7 * i}" for i, name in enumerate("abcdefghi")]
    with_total = ["x,0,351", *rows] if first else [*rows, "x,0,351"]
    command = f"sample - --ratio 0.6 --seed 1 {how}"
    clean, table = ("\n".join(["name,g,weight", *lines]) for lines in (rows, with_total))
    assert "may be the total" in run(command, table, 1)
    assert run(f"{command} --totals skip", table) == run(command, clean)


def test_a_long_stream_keeps_the_right_rows():
    weights = np.arange(1, 200_001)  # Ever more enter, and are dropped again.
    table = "n,weight\n" + "".join(f"n{w},{w}\n" for w in weights)
    found = pd.read_csv(io.StringIO(run("sample - -k 900 --design priority --seed 2", table)))
    drawn = ksubset.sample(weights, 900, design="priority", seed=2)
    assert found["n"].tolist() == [f"n{w}" for w in weights[drawn.index]]


@pytest.mark.parametrize(
    ("words", "table", "status", "message"),
    [
        ("sample - -k 2 --strata g", "g,weight\na,1\n,2\na,5", 1, ":3: the stratum is missing"),
        ("sample - -k 2 --strata g", "g,weight\na,1\nNA,2\na,5", 1, ':3: "NA" may mean'),
        ("sample - -k 3 --strata g", "g,weight\na,1\nb,2\na,5\nb,4", 1, "must be at least 4"),
        ("sample - -k 2 --strata h", "g,weight\na,1\na,5", 1, 'no column "h"'),
        ("sample - -k 1 --design priority", "g,weight\na,1\na,-5", 1, ":3: weights[1] is -5"),
        ("sample - -k 2 --design priority", "g,weight\na,1\na,0", 1, "only 1 of its 2"),
        ("sample - -k 2 --design priority --id-column g", "g,weight\na,1\na,5", 1, "have one id"),
        ("sample - -k 1 --whole-rows", "Scale,weight\n1,1\n2,5", 1, "give --skip-column 1"),
        ("sample - -k 1 --id-column g", "", 2, "needs --design priority"),
        ("sample - --counts 1", "", 2, "--counts needs --strata"),
        ("estimate - --column y", "y,probability\n1,0.5", 1, "which design"),
        ("estimate - --design topk", "y,probability\n1,0.5", 1, "no estimate"),
        ("estimate - --design poisson", "y,probability\n1,0.5\n2,1.5", 1, ":3: the probability"),
        ("estimate - --design poisson --column y", "y,probability\n1,0.5\n,0.5", 1, ":3: column 1"),
        ("estimate -", "probability,sample_design\n1,poisson\n1,pivotal", 1, ":3: the design is"),
        ("estimate - --level 95", "", 2, "--level is 95"),
        ("estimate - --mean", "", 2, "need --column"),
    ],
)
def test_faults_are_named(words, table, status, message):
    assert message in run(words, table, status)


@pytest.mark.parametrize("how", ["--column staff --decimal comma", "--column sales"])
def test_decimal_commas_and_thousands_keep_their_meaning(how):
    table = "region;sales;staff\n" + "".join(f"Süd;179{i},05;2.674\n" for i in range(6))
    sample = run(f"sample - {how} -k 3 --strata region --design uniform --seed 1", table)
    assert estimates("--column staff", sample)[None][0] == 6 * 2674


def test_a_sample_that_has_been_changed_is_refused():
    sample = run("sample - --column size -k 9 --whole-rows --seed 1", TABLE.to_csv())
    lines = sample.splitlines(keepends=True)
    assert "has 8 rows, but 9 were drawn" in run("estimate -", "".join(lines[:-1]), 1)
    assert "has 18 rows" in run("estimate -", "".join(lines + lines[1:]), 1)
    rounded = pd.read_csv(io.StringIO(sample)).round({"probability": 3}).to_csv()
    assert "may have been rounded" in run("estimate -", rounded, 1)
    assert "is JSON" in run(
        "estimate -", run("sample - --column size -k 9 --json", TABLE.to_csv()), 1
    )


def test_whole_numbers_are_one_id_and_one_stratum_however_they_are_written():
    def drawn(forms):
        rows = (f"{forms[i % 3].format(i)},{forms[i % 2].format(i % 3)},{i + 1}" for i in range(60))
        command = "sample - -k 9 --design priority --id-column n --strata g --seed 1 --json"
        return json.loads(run(command, "\n".join(["n,g,weight", *rows])))["index"]

    assert drawn(["{:04}", "{}.0", "{}"]) == drawn(["{}"] * 3)


@pytest.mark.parametrize("other", ["CAFÉ", "cafe\u0301", "\uff43afé"])
def test_labels_that_may_be_one_are_refused_until_they_are_kept(other):
    table = f"shop,weight\ncafé,1\n{other},2\ncafé,5\n{other},4"
    command = "sample - --counts 2 --strata shop"
    assert f'input:3: "{other}" may be another' in run(command, table, 1)
    sample = run(f"{command} --keep-column shop", table)
    assert "another spelling" in run("estimate - --by shop", sample, 1)
    totals = estimates("--column weight --by shop --keep-column shop", sample)
    assert sorted(totals) == sorted(["café", other])


def test_na_may_be_a_name():
    table = "country,weight\nNA,1\nZA,2\nNA,5\nZA,4"
    sample = run("sample - -k 4 --strata country --keep-column country", table)
    assert estimates("--column weight --by country", sample)["NA"] == [6, 0, 6, 6]
