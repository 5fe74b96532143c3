"""CSV and ARFF files give the expected table, or an error that states the cause."""

import gzip
from datetime import UTC, date, datetime, time
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from exactree.data import open_batches
from exactree.errors import DataError, DataWarning

CANONICAL_CSV = """city,price,count,label
Oslo,1234.5,12000,yes
Zürich,-2.25,3,no
,,45,no
Oslo,19.99,1500,yes
Rome,0.5,7,yes
Rome,3,8,no
"""
DECIMAL_COMMA_CSV = CANONICAL_CSV.replace(",", ";").replace(".", ",")
CSV_VARIANTS = {
    "canonical": CANONICAL_CSV,
    "windows": "\ufeff" + CANONICAL_CSV.replace("\n", "\r\n"),
    "tabs": CANONICAL_CSV.replace(",", "\t"),
    "spaces": CANONICAL_CSV.replace(",", ", "),
    "missing value markers": CANONICAL_CSV.replace(",,45", ",N/A,45"),
    "decimal commas": "sep=;\n" + DECIMAL_COMMA_CSV,
    "thousands points": DECIMAL_COMMA_CSV.replace("12000", "12.000").replace("1500", "1.500"),
    "thousands commas": CANONICAL_CSV.replace("12000", '"12,000"').replace("1234.5", '"1,234.5"'),
    "titles": "Sales, by city\n\nSpring\n" + CANONICAL_CSV,
    "title with a stray quote": '"Sales\n' + CANONICAL_CSV,
    "padded title": '"Two\nlines",,,\n,,,\n' + CANONICAL_CSV + "\n",
    "mixed line ends": CANONICAL_CSV.replace("no\n", "no\r\n"),
    "carriage returns": CANONICAL_CSV.replace("\n", "\r"),
    "line of spaces": CANONICAL_CSV.replace("\nRome", "\n   \nRome"),
    "spaces around quotes": CANONICAL_CSV.replace(",yes", ', "yes" ').replace("Oslo", '"Oslo"'),
    "trailing delimiter": CANONICAL_CSV.replace("\n", ",\n"),
    "index": "".join(
        f"{row or ''},{line}\n" for row, line in enumerate(CANONICAL_CSV.splitlines())
    ),
}
ARFF = """% a note
@RELATION shop
@attribute 'the size' {small, 'very, big', '?'}
@attribute\tprice REAL
@attribute n integer
@attribute day date "dd/MM/yyyy HH:mm"
@attribute label {yes,no}
@data
'very, big',1.5,9007199254740993,"31/01/2024 10:00",yes
'?',?,?,?,no
{2 4, 3 ?}
"""


@pytest.fixture
def write_column_csv(write_file):
    return lambda cells: write_file("x,y\n" + "".join(f'"{cell}",0\n' for cell in cells))


@pytest.mark.parametrize("text", CSV_VARIANTS.values(), ids=CSV_VARIANTS)
def test_common_csv_variants_give_the_same_table(
    read_table, build_matrix, assert_same_data, shop_table, write_file, text
):
    expected = read_table(shop_table, "label")
    assert_same_data(read_table(write_file(text), "label"), expected)
    np.testing.assert_array_equal(
        build_matrix(write_file(text), expected), expected.build_matrix({})
    )


def test_types_are_inferred_across_all_files_of_a_directory(
    read_table, assert_same_data, write_file, tmp_path
):
    write_file("x,y\n1,0\n", "[1].csv")
    write_file(gzip.compress(b"y,x\n1,A\n"), "[2].csv.gz")
    assert_same_data(read_table(tmp_path, "y"), read_table(pa.array(["1", "A"]), [0, 1]))


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["007", "12"], ["007", "12"]),
        (["NA", "FR", ""], ["NA", "FR", None]),
        (["TRUE", "false", "NA"], [True, False, None]),
        (["9007199254740993", "+1", "?"], [2**53 + 1, 1, None]),
        ([str(2**64 - 1)], pa.array([2**64 - 1], pa.uint64())),
        ([str(10**30 + 1)], [Decimal(10**30 + 1)]),
        (["9007199254740993", "0.5"], [Decimal(2**53 + 1), Decimal("0.5")]),
        (["1E-3", "-Inf", "\u22122.", ".5", "1 000"], [0.001, -np.inf, -2.0, 0.5, 1000.0]),
        (["1.234", "2.345"], [1.234, 2.345]),
        (["31/01/2024", "01/02/2024"], [date(2024, 1, 31), date(2024, 2, 1)]),
        (["1/31/2024 2:30 PM"], [datetime(2024, 1, 31, 14, 30)]),
        (["2024-01-31T15:30:00+01:00"], [datetime(2024, 1, 31, 14, 30, tzinfo=UTC)]),
        (["1970-01-01 00:00:00.000000001"], pa.array([1], pa.timestamp("ns"))),
        (["14:30", "09:05:01"], [time(14, 30), time(9, 5, 1)]),
        (["", "NA"], [None, None]),
    ],
)
def test_the_inferred_type_represents_every_cell_exactly(
    read_table, assert_same_data, write_column_csv, cells, values
):
    assert_same_data(read_table(write_column_csv(cells), "y"), read_table(pa.array(values)))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1,234", "12"], "'1,234', whose separator may be a decimal or a thousands separator"),
        (["1.5", "2,5", "3.5"], "'2,5' in data row 2"),
        (["$5", "$6.50"], "'\\$5' in data row 1"),
        (["01/02/2024"], "day or the month first"),
        (["2024-01-31", "2024-02-30", "2024-03-01"], "'2024-02-30' in data row 2"),
        ([*range(30_000), "oops"], "1 of its cells .* 'oops' in data row 30,001"),
    ],
)
def test_ambiguous_or_invalid_cells_are_rejected_unless_categorical(
    read_table, write_column_csv, cells, message
):
    with pytest.raises(DataError, match=f"Column 'x' .*{message}"):
        read_table(write_column_csv(cells), "y")
    assert len(
        read_table(write_column_csv(cells), "y", categorical="x").schema.features[0].categories
    ) == len(cells)


def test_a_mostly_numeric_text_column_warns(read_table, write_column_csv):
    with pytest.warns(DataWarning, match="'x' is read as text, though 60%"):
        read_table(write_column_csv("123456ABCD"), "y")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("x,label\n", "no rows"),
        ("1.5,0\n2.5,1\n", "not a header"),
        ("x;label\n1.234;a\n", "a decimal or a thousands separator"),
        (CANONICAL_CSV.encode("cp1252"), "not UTF-8"),
        (CANONICAL_CSV.encode("utf-16"), "not UTF-8"),
        (CANONICAL_CSV + "Rome,1\n", "line 8 has fewer cells"),
        ("x,label\n1,a\n4,5,6\n6,7,8\n1,2,3\n", "line 3 has more cells"),
        (CANONICAL_CSV + '"Rome,1,1,no\n', "quote"),
        (CANONICAL_CSV.replace("count", "price"), "2 columns are named 'price'"),
    ],
)
def test_a_malformed_csv_error_states_the_cause(read_table, write_file, text, message):
    with pytest.raises(DataError, match=message):
        read_table(write_file(text), "label")


def test_prediction_parses_csv_with_the_models_types(read_table, build_matrix, write_column_csv):
    codes = read_table(pa.array(["007", "12", "7"]))
    assert build_matrix(write_column_csv(["7", "12"]), codes).tolist() == [[2], [1]]
    numbers = read_table(pa.array([0.1], pa.float32()))
    assert build_matrix(write_column_csv(["007", "0.1"]), numbers).tolist() == [
        [7],
        [np.float32(0.1)],
    ]
    (batch,) = open_batches(write_column_csv(["007"]), numbers.schema, [0], {}, ["x"])
    assert batch.kept_columns["x"].to_pylist() == ["007"]
    with pytest.raises(DataError, match=r"'x' should contain numbers.* 'abc' in data row 2"):
        build_matrix(write_column_csv(["1", "abc"]), numbers)


def test_arff_supports_quotes_missing_values_dates_and_sparse_rows(
    read_table, build_matrix, assert_same_data, write_file
):
    table = {
        "the size": ["very, big", "?", "small"],
        "price": [1.5, None, 0.0],
        "n": [2**53 + 1, None, 4],
        "day": [datetime(2024, 1, 31, 10), None, None],
        "label": ["yes", "no", "yes"],
    }
    path = write_file(ARFF, "a.arff")
    data = read_table(path, "label")
    assert_same_data(data, read_table(pa.table(table), "label"))
    assert data.columns[2].values[0] == 2**53 + 1
    np.testing.assert_array_equal(build_matrix(path, data), data.build_matrix({}))
    declared = read_table(path, "label", ordinal=["the size"]).schema.features[0].categories
    assert declared == ("small", "very, big", "?")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ARFF + "huge,1,1,?,no", "line 12 contains a value that its attribute does not declare"),
        (ARFF + "small,1", "line 12 does not have one value for each"),
        (ARFF + "small,one,1,?,no", "line 12 contains text"),
        (ARFF + "small,1,2.7,?,no", "'n' .* declared integer, but '2.7'"),
        (ARFF.replace("REAL", "relational"), "line 4 declares a type"),
    ],
)
def test_a_malformed_arff_error_states_the_cause(read_table, write_file, text, message):
    with pytest.raises(DataError, match=message):
        read_table(write_file(text, "a.arff"), "label")
