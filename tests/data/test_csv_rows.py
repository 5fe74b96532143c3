"""Each row of a CSV file is read once, with the right values, or the file is rejected."""

import csv
import io
import random
import re

import numpy as np
import pyarrow as pa
import pytest

import exactree as xt
from exactree.data import open_batches
from exactree.data.io import csv_tokenizer, type_inference
from exactree.errors import DataError, DataWarning

pytestmark = pytest.mark.filterwarnings("error::exactree.DataWarning")

ROWS = [f"n{row},{row % 7},{row * 1.5},{'ab'[row % 2]}" for row in range(30)]
HEADER = "name,count,price,y"


def join_lines(*lines):
    return "".join(f"{line}\n" for line in lines)


@pytest.mark.parametrize("seed", range(12))
def test_random_cells_are_read_as_written_at_any_block_size(
    write_file, read_table, monkeypatch, seed
):
    rng = random.Random(seed)
    monkeypatch.setattr(csv_tokenizer, "_BLOCK_CHARACTERS", rng.choice([7, 64, 2**20]))
    pieces = ["a", "é", '"', ",", ";", "\n", "\r\n", " ", "\t", '""']
    rows = [
        [f"x{''.join(rng.choices(pieces, k=rng.randrange(4)))}{row}" for _ in range(3)]
        for row in range(60)
    ]
    options = {
        "delimiter": rng.choice(",;\t"),
        "lineterminator": rng.choice(["\n", "\r\n"]),
        "quoting": rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
    }
    csv.writer(text := io.StringIO(), **options).writerows([["p", "q", "r"], *rows])
    schema = read_table(pa.table({"p": ["x"]})).schema
    batches = list(open_batches(write_file(text.getvalue()), schema, [], {}, ["p", "q", "r"]))
    assert [[*row.values()] for batch in batches for row in batch.kept_columns.to_pylist()] == rows


@pytest.mark.parametrize(
    "cell", ["x" * 200_000, '"' + "x,\n" * 70_000 + 'x"'], ids=["plain", "quoted"]
)
def test_a_large_cell_is_read(write_file, read_columns, cell):
    columns = read_columns(write_file(join_lines(HEADER, f"{cell},1,2,a", *ROWS)))
    assert (len(columns["y"]), columns["name"][0]) == (31, cell.strip('"'))


@pytest.mark.parametrize("block_size", [50, 2**20])
@pytest.mark.parametrize(
    "replacements",
    [
        {"n5,": '"n5,'},
        {"n5,": '"n5,', "n20,": '"n20",'},
        {"n5,": '"n5,', "n20,": 'n20",'},
        {"n5,": '"n5,', "n6,": 'n6",'},
        {"n5,": '"n"5,'},
        {",7.5,b": ',7.5,"b'},
        {",7.5,b": ',7.5,"', ",30.0,a": ',30.0,"'},
    ],
)
def test_a_stray_quote_is_rejected(write_file, read_columns, monkeypatch, replacements, block_size):
    monkeypatch.setattr(csv_tokenizer, "_BLOCK_CHARACTERS", block_size)
    text = join_lines(HEADER, *ROWS)
    for old, new in replacements.items():
        text = text.replace(old, new)
    with pytest.raises(DataError, match=r"a\.csv: line 7 has a quote"):
        read_columns(write_file(text), ["count"])


def test_unused_columns_may_share_a_name(write_file, read_columns):
    path = write_file("a,a,x\n007,2,3\n")
    assert read_columns(path, ["x"]) == {"x": [3]}
    assert xt.DecisionTreeRegressor().fit({"z": [0]}, [5]).predict(path).tolist() == [5]
    with pytest.raises(DataError, match="2 columns are named 'a'"):
        xt.DecisionTreeClassifier().fit(path, "x")


def test_inner_quotes_and_multiline_cells_are_text(write_file, read_columns):
    text = 'item,y\n5" nail,a\n"1 High St, Flat 2\nLeeds",b\n7" nail,a\n'
    assert read_columns(write_file(text))["item"] == [
        '5" nail',
        "1 High St, Flat 2\nLeeds",
        '7" nail',
    ]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([*ROWS[:9], HEADER, *ROWS[9:]], "1 repetition of the header"),
        ([*ROWS[:9], '\ufeff"name","count","price","y"', *ROWS[9:]], "of the header"),
        ([*ROWS, "Total,85,652.5,"], "1 row of totals"),
        ([*ROWS, ",,,", "Grand total:,,652.5,", "Average,2.83,21.75,", ",,,"], "2 rows of totals"),
        ([*ROWS, ",85,652.5,"], "1 row of totals"),
    ],
)
def test_repeated_headers_and_totals_are_skipped(
    write_file, read_table, assert_same_data, monkeypatch, lines, message
):
    monkeypatch.setattr(csv_tokenizer, "_BLOCK_CHARACTERS", 150)
    expected = read_table(write_file(join_lines(HEADER, *ROWS)), "y")
    with pytest.warns(DataWarning, match=message):
        assert_same_data(read_table(write_file(join_lines(HEADER, *lines)), "y"), expected)


@pytest.mark.parametrize(
    "lines",
    [
        [*ROWS, "Total,4,17.0,a"],
        [*ROWS, ",85,3.0,a"],
        [*ROWS, "Average,1,21.75,a"],
        ["Average,3,21.75,a", *ROWS, "Average,2.84,21.75,a"],
    ],
)
def test_a_last_row_that_is_not_a_summary_is_data(write_file, read_table, lines):
    assert read_table(write_file(join_lines(HEADER, *lines)), "y").n_rows == len(lines)


@pytest.mark.parametrize(
    "units", ["-,-,-,-", '"-","\u2013",,', "-,-,EUR,-", "text,-,EUR/m2,", ",,kg,"]
)
def test_a_row_of_units_is_neither_fitted_nor_predicted(write_file, tmp_path, units):
    model = xt.DecisionTreeRegressor(features=["count"], backend="numpy")
    expected = model.fit(write_file(join_lines(HEADER, *ROWS)), "price").predict(tmp_path).tolist()
    path = write_file(join_lines(HEADER, units, *ROWS), "b.csv")
    with pytest.warns(DataWarning, match=r"row of units .*b\.csv"):
        assert model.predict(tmp_path).tolist() == expected * 2
    with pytest.warns(DataWarning, match="row of units"):
        assert model.fit(path, "price").predict(path).tolist() == expected


@pytest.mark.parametrize(
    "lines",
    [
        ["id,-,-,-", *ROWS],
        ["-,3,-,-", *ROWS],
        ["NA,NA,NA,NA", *ROWS],
        ["-,-,-,-", "n,-,1,a", *ROWS],
        ["-,-,-,-"],
    ],
)
def test_a_first_row_of_missing_values_is_data(write_file, read_columns, lines):
    assert len(read_columns(write_file(join_lines(HEADER, *lines)))["count"]) == len(lines)


def test_a_row_of_missing_values_is_predicted_but_not_fitted(write_file):
    train = write_file("x0,x1,y\n1,2,a\n,,\n3,4,b\n3,4,b\n , ,\n", "train.csv")
    model = xt.DecisionTreeClassifier().fit(train, "y")
    assert model.evaluate(train).n_rows == 3
    assert model.split_profile(train, "y", feature="x0").best_threshold == "2"
    assert model.predict(write_file("x0,x1\n1,2\n,\n3,4\n")).tolist() == ["a", "b", "b"]
    with pytest.warns(DataWarning, match="ends with empty cells"):
        assert len(model.predict(write_file("x0,x1\r\n1,2\r\n,\r\n"))) == 2
    model.fit(write_file("x0\n1\n\n3\n"), ["a", "c", "b"])
    assert model.predict(write_file("x0\n3\n\n1\n")).tolist() == ["b", "c", "a"]


@pytest.mark.parametrize("delimiter", ",;\t|")
def test_an_empty_row_is_not_fitted_with_any_delimiter(write_file, read_table, delimiter):
    assert read_table(write_file("x,y\n1,a\n,\n2,b\n".replace(",", delimiter)), "y").n_rows == 2


def test_codes_that_are_equal_as_numbers_stay_distinct(write_file):
    path = write_file("code,y\n250.0,a\n250.00,b\n")
    with pytest.warns(DataWarning, match="'code' is read as text"):
        model = xt.DecisionTreeClassifier(categorical=["code"]).fit(path, "y")
    assert model.predict(path).tolist() == ["a", "b"]
    with pytest.warns(DataWarning, match="'code' is read as text"):
        model = xt.DecisionTreeClassifier().fit(path, "code")
    assert (model.classes_.tolist(), model.score(path)) == (["250.0", "250.00"], 1)
    assert xt.DecisionTreeRegressor().fit(path, "code").predict(path).tolist() == [250, 250]


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["x;y\n1,5;a\n", "x,y\n30.030,b\n"], [1.5, 30.03]),
        (["x,y\n30.030,b\n", "x;y\n1,5;a\n30.030;a\n"], [30.03, 1.5, 30030]),
        (["x;z\n1.250;0,5\n", "x;z\n1.250;0.5\n"], [1250, 1.25]),
    ],
)
def test_a_decimal_separator_belongs_to_one_file(
    write_file, read_table, build_matrix, tmp_path, texts, expected
):
    for index, text in enumerate(texts):
        write_file(text, f"{index}.csv")
    data = read_table(tmp_path, np.zeros(len(expected)), features="x")
    assert (
        data.columns[0].values.tolist() == build_matrix(tmp_path, data)[:, 0].tolist() == expected
    )


@pytest.mark.parametrize("delimiter", "\t;|")
def test_another_files_separator_resolves_no_ambiguity(
    write_file, read_columns, tmp_path, delimiter
):
    write_file("x,y\n0.5,a\n".replace(",", delimiter))
    write_file("x,y\n950,a\n995,a\n1.050,b\n".replace(",", delimiter), "b.csv")
    with pytest.raises(DataError, match=r"'1.050', whose separator .* data row 3 of .*b\.csv"):
        read_columns(tmp_path)


def test_arrows_cast_agrees_with_the_full_parser(write_file, read_columns, monkeypatch):
    rng = random.Random(0)
    cells = ["1", "0", "-7", "007", "0x1F", "+3", "1.5", "1.250", "1e3", ".5", "nan", "inf", ""]
    cells += [str(2**53 + 1), str(2**63), "NA"]
    paths = [
        write_file(
            join_lines("x;y", *(f"{cell};a" for cell in rng.choices(cells, k=2))), f"{n}.csv"
        )
        for n in range(120)
    ]

    def read_or_describe_error(path):
        try:
            values = read_columns(path, ["x"])["x"]
        except DataError as error:
            return str(error)
        return [repr(value) if value == value else "None" for value in values]

    results = [*map(read_or_describe_error, paths)]
    monkeypatch.setattr(type_inference, "parse_plain_numbers", lambda *_: None)
    assert results == [*map(read_or_describe_error, paths)]


@pytest.mark.parametrize(
    ("cells", "categorical", "classes", "message"),
    [
        (["yes", "no", "NA"], None, ["no", "yes"], "'NA' .* is read as a missing value"),
        (["YES", "NO", "NA", "?"], None, ["NO", "YES"], "is read as a missing value"),
        (["EU", "AS", "NA"], None, ["AS", "EU", "NA"], "'NA' .* is read as a class"),
        (["mild", "none", "-"], None, ["-", "mild", "none"], None),
        (["yes", "no", "NA"], ["y"], ["NA", "no", "yes"], None),
    ],
)
def test_a_marker_in_a_text_target_is_missing_unless_it_is_a_class(
    write_file, recwarn, cells, categorical, classes, message
):
    path = write_file(join_lines("x,y", *(f"{row},{cell}" for row, cell in enumerate(cells))))
    model = xt.DecisionTreeClassifier(categorical=categorical)
    model.fit(model.read(path, "y", drop_missing_target=True))
    assert model.classes_.tolist() == classes
    assert len(recwarn) == bool(message)
    assert not message or re.search(message, str(recwarn[0].message))
    if len(classes) == len(cells):
        assert model.score(path) == 1
    else:
        with pytest.raises(DataError, match="is missing"):
            model.score(path)
        assert model.score(xt.select_rows(path, "y IS NOT NULL")) == 1
