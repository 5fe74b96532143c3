"""The SQL export and the commands rename kept columns by one rule."""

import pytest

from exactree.export.column_names import rename_clashing_columns


@pytest.mark.parametrize(
    ("kept_names", "expected"),
    [
        (["id", "input_id"], ["id", "input_id"]),
        (["id", "PREDICTION"], ["id", "input_PREDICTION"]),
        (["prediction", "Input_Prediction"], ["input_input_prediction", "Input_Prediction"]),
        (["prediction", "Prediction"], ["input_prediction", "input_input_Prediction"]),
    ],
)
def test_renamed_columns_are_unique_ignoring_case(kept_names, expected):
    assert rename_clashing_columns(kept_names, ["prediction"]) == expected
