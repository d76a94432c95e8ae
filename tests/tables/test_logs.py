import datetime
import tracemalloc

import numpy as np
import openpyxl
import pandas as pd
import pytest

from idaes_tnn.tables import cells, from_log, read_table

SHAPE = {"channels": ["y"], "history": 1, "horizon": 1}


def order(table, time="t", **settings):
    wide = from_log(table, time=time, **SHAPE, **settings)
    return [*wide["y[0]"], wide["y[1]"].iloc[-1]]


@pytest.fixture
def log(tmp_path):
    def write(times):
        path = tmp_path / "log.csv"
        pd.DataFrame({"t": times, "y": range(len(times))}).to_csv(path, index=False)
        return path

    return write


HOURS = pd.date_range("2024-06-13 12:00", periods=24, freq="h")
STYLES = [
    "%H:%M:%S", "%H:%M", "%I:%M %p", "%I:%M:%S%p", "%H:%M:%S.%f", "%H:%M:%S,000", "%H:%M CET",
    "%Y-%m-%d %H:%M:%S EDT", "%Y-%m-%dT%H:%M:%S+05:30", "%Y/%m/%d %H:%M", "%Y%m%d %H:%M:%S",
    "%m/%d/%Y %I:%M:%S %p PST", "%d/%m/%y %H:%M", "%d-%b-%y %H:%M:%S", "%d%b%Y:%H:%M:%S",
    "%b %d, %Y %I:%M %p", "%a %b %d %H:%M:%S SGT %Y", "%a, %d %b %Y %H:%M:%S GMT", "%H:%M %d.%m.%Y",
    "%a %b %d %Y %H:%M:%S GMT-0400 (Eastern Daylight Time)", "%Y-%m-%d %H:%M Europe/Berlin",
    "%Y-%m-%d %H:%M (UTC+2)", "%Y-%m-%d %H:%M Central European Time", "%d.%m.%Y, %H:%M",
]  # fmt: skip
SPELLINGS = [
    *(list(HOURS.strftime(style)) for style in STYLES),
    ["23:59:59.5", "00:00:00", "00:00:00.5"],
    ["23:00", "24:00", "25:00"],
    ["0:00:00", "20:00:00", "40:00:00"],
    ["-0:01:00", "0:00:00", "0:01:00"],
    ["23:00:00", "1 day, 0:00:00", "1 day, 1:00:00"],
    ["0 days 23:00:00", "1 days 00:00:00", "1 days 01:00:00"],
    ["14/06/2024", "14/06/2024 01:00", "14/06/2024 02:00"],
    ["6/13/2024 11:00 PM EDT", "6/14/2024", "6/14/2024 1:00 AM EDT"],
    ["2024-06-13 23:00+02:00", "2024-06-14", "2024-06-14 01:00+02:00"],
    ["2024-06-13 23:00", "2024-06-13 24:00", "2024-06-14 01:00"],
    ["2024-10-27 02:30 CEST", "2024-10-27 02:00 CET", "2024-10-27 02:30 CET"],
    ["2024-11-03 01:30 GMT-4", "2024-11-03 01:00 GMT-5", "2024-11-03 01:30 GMT-5"],
    ["30 June 2024", "1 July 2024", "2 July 2024"],
    ["Jan 2024", "Feb 2024", "Mar 2024"],
]


@pytest.mark.parametrize("times", SPELLINGS, ids=lambda times: times[0])
def test_times_keep_their_order_either_way_round(log, times):
    rising = list(range(len(times)))
    assert order(log(times)) == rising
    assert order(read_table(log(times[::-1]))) == rising[::-1]


def test_clock_times_run_on_for_days_and_show_gaps(log, monkeypatch):
    monkeypatch.setattr(cells, "_BLOCK", 200)
    times = pd.date_range("2024-06-13 12:00", periods=250, freq="h").strftime("%H:%M:%S")
    assert order(log(times)) == list(range(250))
    with pytest.raises(ValueError, match="row 14, column 't': the step from row 13 is 7200"):
        order(log(times.delete(12)))


@pytest.mark.parametrize("style", ["[h]:mm:ss", "h:mm:ss", "[mm]:ss"])
def test_a_workbook_counts_hours_past_a_day(tmp_path, style):
    book = openpyxl.Workbook()
    book.active.append(["t", "y"])
    for hour in range(50):
        book.active.append([datetime.timedelta(hours=hour), hour])
        book.active.cell(hour + 2, 1).number_format = style
    book.save(path := tmp_path / "log.xlsx")
    assert order(path) == list(range(50))


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (HOURS[:12].strftime("%I:%M"), "round the clock"),
        ([f"{minute % 60}:00" for minute in range(30, 90)], "round the clock"),
        (["2024-06-13 10:00 ABC", "2024-06-13 10:01 XYZ"], "zones 'ABC', 'XYZ'"),
        (["13/06/2024 10:00", "13/06/2024 11:00", "06/13/2024 12:00"], "row 4.* not a time"),
        (["2024-06-13 10:00", "2024-06-13 11:00", "12:00"], "row 4.* not a time"),
        (["10:00", "", "12:00"], "row 3.* missing"),
    ],
)
def test_doubtful_times_are_refused(log, times, message):
    with pytest.raises(ValueError, match=message):
        order(log(times))


def test_a_counter_that_wraps_is_not_sorted_in_silence(log):
    with pytest.warns(UserWarning, match="row 14, column 't': the time goes back"):
        order(log(HOURS.hour))


@pytest.mark.parametrize("hole", [",\n", "\n", "# 5,5\n", '"",""\n\n'])
@pytest.mark.filterwarnings("ignore:.*left out as a comment")
def test_an_empty_row_breaks_a_log_without_times(tmp_path, hole):
    (path := tmp_path / "log.csv").write_text(f"y,r\n0,1\n1,1\n{hole}2,2\n3,2\n")
    for source in (path, read_table(path), read_table(path, ["y"])):
        with pytest.raises(ValueError, match="log.csv, row 4: an empty row"):
            order(source, None)
    assert order(path, "y") == [0, 1, 2, 3]
    assert order(path, None, run="r") == [0, 2, 3]
    assert order(read_table(path).loc[5:], None) == [2, 3]


@pytest.mark.parametrize(
    "text",
    ["y,u\n,\n0,1\n1,1\n2,1\n,\n\n", "y,u\r\r\n0,1\r\r\n1,1\r\r\n2,1", "y,u\n0,1\n\ny,u\n1,1\n2,1"],
)
def test_spacing_is_no_break(tmp_path, text):
    (path := tmp_path / "log.csv").write_bytes(text.encode())
    assert order(path, None) == [0, 1, 2]


def test_memory_stays_within_three_times_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(cells, "_BLOCK", 1000)
    stamps = pd.date_range("2024-01-01", periods=20_000, freq="s", name="t")
    values = np.random.default_rng(0).normal(size=(len(stamps), 3)).round(5)
    pd.DataFrame(values, stamps, ["y", "u", "v"]).to_csv(path := tmp_path / "log.csv")
    from_log(path, time="t", **SHAPE)  # Loads what is imported late.
    tracemalloc.start()
    try:
        from_log(path, time="t", **SHAPE)
        assert tracemalloc.get_traced_memory()[1] < 3 * path.stat().st_size
    finally:
        tracemalloc.stop()


def test_a_cell_of_two_lines_is_no_break(tmp_path):
    (path := tmp_path / "log.csv").write_text('y,note\n0,a\n1,"valve\nstuck"\n2,b\n3,c\n')
    assert order(path, None) == [0, 1, 2, 3]
