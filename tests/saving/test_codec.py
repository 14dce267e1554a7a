"""Values come back as they went in."""

import io
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import isgd
from isgd.saving.archive import read_arrays, write_arrays
from isgd.saving.codec import decode, encode


@pytest.fixture
def round_trip(tmp_path):
    def through_a_file(value):
        write_arrays(tmp_path / "file", encode({"value": value}))
        contents = io.BytesIO((tmp_path / "file").read_bytes())
        return decode(read_arrays(contents)[0])["value"]

    return through_a_file


@pytest.mark.parametrize(
    "value",
    [
        [None, True, 2**70, 0.1, -np.inf, np.nan, "naïve \0", b"\xff"],
        {1: 2.0, "1": 3.0, ("a", 2): {"array": "model"}},
        [np.float32(0.1), np.int8(-3), np.True_, np.datetime64("2020-02-29")],
        [date(2020, 2, 29), datetime(2020, 2, 29, 1, 2), Decimal("0.10")],
        [isgd.Huber(2.0), isgd.InverseTime(1, 2), isgd.TruncatedGradient(0.1)],
        np.array(["spam", "ham"]),
        np.array([b"a", b"bc"]),
        np.array(["a", 1, None, ("b", 2)], dtype=object),
        np.array(["2020-01-01"], "datetime64[D]"),
        np.zeros((0, 2), np.uint8),
        np.ones(2, [("loss", "f8"), ("nonzeros", "i8")]),
        {1: np.zeros(1), "1": np.ones(1)},
    ],
    ids=repr,
)
def test_values_keep_their_types(value, round_trip):
    assert repr(round_trip(value)) == repr(value)


def test_other_arrays_keep_their_values(round_trip):
    assert round_trip(pd.Series([1.0, 2.0])).tolist() == [1, 2]
    assert round_trip(np.arange(3, dtype=">f8")).dtype == np.float64
    assert round_trip(np.eye(2, 3).T).flags.c_contiguous


def test_a_large_array_is_saved_without_its_zeros(round_trip, tmp_path):
    array = np.zeros((3, 100_001))
    array[[0, 2, 2], [5, 0, -1]] = 1.5, -np.inf, 1e-300
    assert np.array_equal(round_trip(array), array)
    assert (tmp_path / "file").stat().st_size < array.nbytes / 50


def test_what_needs_pickle_is_refused_by_name(round_trip):
    with pytest.raises(ValueError, match=r"value\.scoring, a function"):
        round_trip({"scoring": lambda: 0})


@pytest.mark.parametrize("values", [np.ones(1), np.ones(2, np.float32)])
def test_the_values_of_a_sparse_array_must_match_its_marks(values):
    arrays = encode({"value": np.append(np.zeros(100_000), [1.0, 2.0])})
    with pytest.raises(ValueError, match="wrong type or shape"):
        decode(arrays | {"model.value.1": values})
