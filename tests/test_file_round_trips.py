"""Random frames, written to a file and read back in pieces, give their own predictions."""

import datetime as dt
import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet
import pytest
import rboost
from numpy.testing import assert_array_equal

N_ROWS = 400
START = pd.Timestamp("2023-12-20")


def choice(*values, dtype=None):
    return lambda rng: pd.Series(rng.choice(np.array(values, object), N_ROWS), dtype=dtype)


def steps(rng, unit, count=60):
    return pd.Series(pd.to_timedelta(rng.integers(-3, count, N_ROWS), unit))


#: Each makes a column with few enough distinct values that no threshold lies within a file's
#: rounding error of one.
COLUMNS = {
    "float": lambda rng: pd.Series(rng.normal(size=N_ROWS).round(2)),
    "float32": lambda rng: pd.Series(rng.normal(size=N_ROWS).round(1), dtype="float32"),
    "count": lambda rng: pd.Series(rng.integers(50, size=N_ROWS), dtype="Int64"),
    "flag": choice(True, False, dtype="boolean"),
    "city": choice("Paris", "paris", "São Paulo", "a, b", 'the "big" one'),
    "children": choice("0", "1", "2", "2", "2", "3+"),
    "postcode": choice("01234", "02345", "98765", "SW1"),
    "padded": choice("01", "1", "2", "x"),
    "answer": choice("true", "false", "true", "maybe"),
    "long id": choice(*(str(2**60 + number) for number in range(4)), "guest"),
    "release": choice("2024-01-01", "2024-06-01", "2024-06-01", "beta"),
    "shop": choice(*(f"shop {number}" for number in range(40)), dtype="category"),
    "grade": choice(10, 20, 30, dtype="category"),
    "band": lambda rng: pd.Series(pd.cut(rng.random(N_ROWS), [0, 0.25, 0.5, 1])).map(str),
    "day": lambda rng: START + steps(rng, "D"),
    "moment": lambda rng: (START + steps(rng, "h") / 7).dt.round("ms"),
    "zoned": lambda rng: (START + steps(rng, "h")).dt.tz_localize("America/Lima"),
    "wait": lambda rng: steps(rng, "h"),
    "alarm": choice(*(dt.time(hour, 30) for hour in range(24))),
}


def pandas_writer(method, **options):
    return lambda frame, file: getattr(frame, method)(file, **options)


def polars_writer(method):
    def write(frame, file):
        frame = pl.from_pandas(frame)
        # Polars writes no durations to CSV.
        getattr(frame.with_columns(pl.col(pl.Duration).dt.to_string()), method)(file)

    return write


READERS = {
    "csv": [pd.read_csv, pl.read_csv, pa.csv.read_csv],
    "parquet": [pd.read_parquet, pl.read_parquet, pa.parquet.read_table],
    "json": [lambda file: pd.read_json(file, lines=True), pl.read_ndjson, pa.json.read_json],
}
WRITERS = {
    "csv": [pandas_writer("to_csv", index=False), polars_writer("write_csv")],
    "parquet": [pandas_writer("to_parquet", index=False), polars_writer("write_parquet")],
    "json": [
        pandas_writer("to_json", orient="records", lines=True, date_format="iso"),
        polars_writer("write_ndjson"),
    ],
}


def random_frame(seed):
    """A third of the columns, some with gaps, and a target that depends on every one."""
    rng = np.random.default_rng(seed // 3)
    names = rng.permutation(list(COLUMNS))[seed % 3 :: 3].tolist()
    frame = pd.DataFrame({name: COLUMNS[name](rng) for name in names})
    frame = frame.mask(rng.random(frame.shape) < rng.choice([0, 0.2], len(names)))
    effects = [rng.normal(size=N_ROWS)[frame[name].factorize()[0]] for name in names]
    return frame, np.sum(effects, axis=0)


def lost_information(name, read):
    """Whether the reader has made numbers of texts that they cannot tell apart."""
    if name not in ("padded", "long id"):
        return False
    values = pd.Series(read[name].to_numpy())
    if name == "padded":
        return values.dtype.kind in "if" and (values == 1).any()
    return values.dtype.kind == "f" and values.notna().any()


@pytest.mark.parametrize("seed", range(9))
@pytest.mark.parametrize("file_format", READERS)
def test_pieces_of_a_file_predict_as_the_frame_does(file_format, seed):
    frame, y = random_frame(seed)
    model = rboost.GradientBoostingRegressor(n_estimators=40, min_samples_leaf=2).fit(frame, y)
    assert all(model.feature_importances_ > 0)
    expected = model.predict(frame)

    pieces = [slice(row, row + 1) for row in range(6)] + [slice(50, 100), slice(100, 150)]
    for rows in pieces:
        for write in WRITERS[file_format]:
            file = io.BytesIO()
            write(frame[rows], file)
            for reader in READERS[file_format]:
                read = reader(io.BytesIO(file.getvalue()))
                if lost := [name for name in frame if lost_information(name, read)]:
                    with pytest.raises(ValueError, match="|".join(lost)):
                        model.predict(read)
                else:
                    assert_array_equal(model.predict(read), expected[rows], str(read))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("reader", READERS["csv"], ids=["pandas", "polars", "arrow"])
def test_a_model_of_the_file_predicts_the_frame_as_it_does_the_file(reader, seed):
    frame, y = random_frame(seed)
    read = reader(io.BytesIO(frame.to_csv(index=False).encode()))
    model = rboost.GradientBoostingRegressor(n_estimators=40, min_samples_leaf=2).fit(read, y)
    assert model.score(read, y) > 0.5
    assert_array_equal(model.predict(frame), model.predict(read))
