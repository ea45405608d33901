import json
import math
import random
from datetime import date, datetime, timedelta

import numpy as np
import pytest

import visnet

VALUES = [round(100 + month + 20 * math.sin(month * math.pi / 6)) for month in range(60)]
MONTHS = [date(2001 + month // 12, 1 + month % 12, 1) for month in range(60)]


@pytest.fixture
def write_series(tmp_path):
    def write_rows(times=MONTHS, values=VALUES, reorder=list, header="Month,Sales"):
        rows = reorder([f'"{time}",{value}' for time, value in zip(times, values, strict=True)])
        (tmp_path / "series.csv").write_text("\n".join([header, *rows]))
        return tmp_path / "series.csv"

    return write_rows


def shuffle_rows(rows):
    return random.Random(0).sample(rows, len(rows))


def test_a_series_is_split_in_time_order_and_beats_its_last_value(write_series, cli, tmp_path):
    dataset = visnet.load_data(path := write_series())
    assert dataset.train.targets.ravel().tolist() == VALUES[10:48]
    assert dataset.test.inputs[..., 0].tolist() == [VALUES[end - 10 : end] for end in range(48, 60)]
    result = json.loads(cli("train", "auto", "--data", path, "--json", "--out", tmp_path / "m.visnet")[1])
    assert result["last_value_rmse"] == pytest.approx(np.sqrt(np.mean(np.diff(VALUES[47:]) ** 2)), rel=1e-5)
    assert result["test_rmse"] < result["last_value_rmse"] / 3
    model = visnet.load(tmp_path / "m.visnet")
    assert model.network.normalization.mean[0] == pytest.approx(dataset.train.inputs.mean())
    assert model.predict(VALUES[-10:]).item() == pytest.approx(160, abs=3)
    assert visnet.evaluate(model, path).held_out


@pytest.mark.parametrize("model", ["input 6 | dense 1", "input T=6x1 | gru 4 last | dense 1"])
def test_the_network_sets_the_context(write_series, model):
    scores = visnet.evaluate(visnet.train(model, path := write_series(), steps=2), path)
    assert scores.samples.inputs.reshape(12, 6)[0].tolist() == VALUES[42:48]
    assert scores.compute_last_value_error(visnet.train(model, path, steps=2).encoding) < 10


@pytest.mark.parametrize(
    "time_format",
    ["%Y-%m", "%d/%m/%Y", "%m/%d/%y", "%b-%y", "%B %Y", "%d %b %Y", "%b %d, %Y", "%Y-%m-%dT%H:%M:%SZ"],
)
@pytest.mark.parametrize("reorder", [reversed, shuffle_rows])
def test_rows_are_sorted_by_their_dates(write_series, time_format, reorder):
    dataset = visnet.load_data(write_series([each.strftime(time_format) for each in MONTHS], reorder=reorder))
    assert dataset.test.targets.ravel().tolist() == VALUES[48:]
    assert not any("gap" in note for note in dataset.notes)


def test_hours_and_quarters_are_times(write_series):
    hours = [
        (datetime(2020, 1, 30) + timedelta(hours=each)).strftime("%m/%d/%Y %I:%M %p") for each in range(60)
    ]
    for times in (hours, [f"{1990 + each // 4} Q{1 + each % 4}" for each in range(60)]):
        assert visnet.load_data(write_series(times, reorder=shuffle_rows)).time_labels == tuple(times[10:])


def test_a_missing_value_is_filled_from_the_past_and_not_scored(write_series):
    dataset = visnet.load_data(write_series(values=[*VALUES[:57], "", *VALUES[58:]]))
    assert dataset.test.targets[-3:, 0].tolist() == [VALUES[56], *VALUES[58:]]
    assert dataset.test.inputs[-1, -3:, 0].tolist() == [VALUES[56], VALUES[56], VALUES[58]]


def test_other_columns_contribute_only_their_past(write_series):
    path = write_series(range(1901, 1961), [f"{-each},{each}" for each in VALUES], header="Year,Cost,Sales")
    assert not visnet.load_data(path).time_labels
    dataset = visnet.load_data(path, task="forecast", features=("Cost",), context=2)
    assert dataset.test.inputs[-1].tolist() == [[each, -each] for each in VALUES[57:59]]


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ([*MONTHS[:59], MONTHS[3]], "row 61, column Month: '2001-04-01' occurs twice"),
        ([*MONTHS[:59], "soon"], "row 61, column Month: 'soon' is not a date"),
        (
            shuffle_rows([f"{a}/{b}/2020" for a in range(1, 11) for b in range(1, 7)]),
            "could start with the day",
        ),
    ],
)
def test_unclear_dates_are_refused(write_series, times, message):
    with pytest.raises(visnet.VisnetError, match=message):
        visnet.load_data(write_series(times))


@pytest.mark.parametrize("header", ["Sales\n", ""])
def test_a_single_column_of_numbers_is_a_series(tmp_path, header):
    (path := tmp_path / "series.csv").write_text(header + "\n".join(map(str, [*VALUES[:5], "", *VALUES[5:]])))
    dataset = visnet.load_data(path)
    assert dataset.test.targets.ravel().tolist() == VALUES[48:]
    assert any(f"empty row before row {7 + bool(header)}" in note for note in dataset.notes)


def test_a_saved_row_index_is_not_a_feature_of_a_series(tmp_path):
    rows = [
        f"{index},{month},{value}" for index, (month, value) in enumerate(zip(MONTHS, VALUES, strict=True))
    ]
    (path := tmp_path / "series.csv").write_text("\n".join([",Date,Sales", *rows]))
    assert visnet.load_data(path).test.targets.ravel().tolist() == VALUES[48:]


@pytest.mark.parametrize("time_format", ["%Y%m%d", "%Y%m", "%YM%m"])
def test_dates_without_separators_have_no_gap_between_years(write_series, time_format):
    times = [each.strftime(time_format) for each in MONTHS]
    dataset = visnet.load_data(write_series(times, reorder=shuffle_rows, header="Date,Sales"))
    assert dataset.test.targets.ravel().tolist() == VALUES[48:]
    assert not any("gap" in note for note in dataset.notes)


def test_unix_timestamps_are_dates(write_series):
    times = range(1_600_000_000, 1_600_000_000 + 60 * 3600, 3600)
    dataset = visnet.load_data(write_series(times, reorder=shuffle_rows, header="timestamp,Sales"))
    assert dataset.test.targets.ravel().tolist() == VALUES[48:]


def test_distinct_years_and_a_value_are_a_forecast(write_series):
    path = write_series(range(1901, 1961), reorder=shuffle_rows, header="Year,Value")
    assert visnet.load_data(path).test.targets.ravel().tolist() == VALUES[48:]
    assert not visnet.load_data(path, task="regression").time_labels
    assert not visnet.load_data(write_series([*range(1901, 1931)] * 2, header="Year,Value")).time_labels


@pytest.mark.parametrize("header", [["Sales"], []])
@pytest.mark.parametrize("task", ["forecast", None])
def test_a_single_column_with_decimal_commas_is_not_split(tmp_path, header, task):
    (path := tmp_path / "series.csv").write_text("\n".join([*header, *(f"{each},25" for each in VALUES)]))
    with pytest.raises(visnet.VisnetError, match=",25' could be one number or two"):
        visnet.load_data(path, task=task)
    targets = visnet.load_data(path, decimal=",").test.targets
    assert targets.ravel().tolist() == [each + 0.25 for each in VALUES[48:]]
