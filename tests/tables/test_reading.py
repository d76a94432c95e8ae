import io

import numpy as np
import openpyxl
import pandas as pd
import pytest

from idaes_tnn.tables import cells, files, read_table

CLEAN = "run,T,P\n1,450.5,1200.25\n2,-0.125,3e-05\n3,470,0.1\n"
VALUES = [[450.5, 1200.25], [-0.125, 3e-05], [470, 0.1]]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def workbook(**sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        page = book.create_sheet(title)
        for row in rows:
            page.append(row)
    book.save(stream := io.BytesIO())
    return stream.getvalue()


@pytest.fixture
def file(tmp_path):
    def write(content):
        path = tmp_path / "runs.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", " | "),
    "spaces": CLEAN.replace(",", "   ").replace("T", "T (K)"),
    "savetxt": "# " + CLEAN.replace(",", " "),
    "decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("1200", "1.200"),
    "thousands commas": CLEAN.replace("1200.25", '"1,200.25"'),
    "separator line": "sep=;\n" + EUROPEAN,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 unmarked": CLEAN.encode("utf-16-be"),
    "windows": CLEAN.replace("T", "T (°C)").replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "titles": "Runs, by hand, in March\nBatch,7\n\n" + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n\n,,\n"),
    "padded, other case": CLEAN.replace("T,P", " t ,\xa0p "),
    "units row": CLEAN.replace("P\n", "P\n-,K,bar\n"),
    "descriptions": CLEAN.replace("P\n", "P\nRun name,Inlet temperature,Pressure\n-,K,bar\n"),
    "units, descriptions": CLEAN.replace("P\n", "P\n-,K,bar\nRun name,Inlet temperature,P in\n"),
    "repeated units": CLEAN.replace("P\n", "P\n-,K,bar\n").replace("\n3", "\nrun,T,P\n-,K,bar\n3"),
    "ctrl-z": CLEAN + "\x1a",
    "units in cells": CLEAN.replace("T", "T [K]").replace("470", "470 K"),
    "repeated header": CLEAN.replace("\n3", "\nrun,T,P\n# a remark\n3") + "End of report\n",
    "typography": CLEAN.replace("-0", "−0").replace("470", "４７０"),
    "fortran": CLEAN.replace("3e-05", "3.0D-05"),
    "xlsx": workbook(notes=[["Read me"]], data=[["Runs"], [], ["T", "P"], *VALUES]),
    "xlsx with text": workbook(data=[["T", "P"], ["450,5", 1200.25], *VALUES[1:]]),
}


@pytest.mark.parametrize("kind", SAVED)
def test_a_file_reads_as_the_clean_one_does(file, kind):
    path = file(SAVED[kind])
    assert read_table(path, ["T", "P"]).to_numpy().tolist() == VALUES
    assert read_table(path).iloc[:, -2:].to_numpy().tolist() == VALUES


@pytest.mark.parametrize("style", [{}, {"sep": ";", "decimal": ","}, {"sep": " "}])
def test_what_pandas_writes_comes_back_bit_for_bit(file, style):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(50, 2)) * 10.0 ** rng.integers(-30, 30, (50, 2)))
    frame.columns = ["a", "b"]
    path = file(frame.to_csv(index=False, **style))
    assert (read_table(path).to_numpy() == frame.to_numpy()).all()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Title\n\n" + CLEAN.replace("470", ""), "row 6, column 'T': the value is missing"),
        (CLEAN.replace("450.5", "n/a"), "row 2, column 'T': the value is missing"),
        (CLEAN.replace("450.5,1200.25", ","), "row 2, column 'T': the value is missing"),
        (CLEAN.replace(",0.1", ""), "row 4, column 'P': the value is missing"),
        (CLEAN.replace("470", "47O"), "row 4, column 'T': '47O' is not a number"),
        (CLEAN.replace("470", "4_70"), "row 4, column 'T': '4_70' is not a number"),
        (CLEAN.replace("470", "1e999"), "row 4, column 'T': 'inf' is not a number"),
        (CLEAN.replace("470", '"470,5"'), "row 4, column 'T': '470,5' has another decimal mark"),
        (CLEAN.replace("470", "470,5"), "row 4: 4 cells under 3"),
        (CLEAN.replace(",", " ").replace("470", ""), "row 4: 2 cells under 3"),
        (CLEAN.replace("-0.125", '"-0.125'), "row 3: a quoted cell"),
        ("T,P\nbad,bad\n1.5,2\n3,4\n", "row 2, column 'T': 'bad' is not a number"),
        ("T,P\nI/O Timeout,Bad Input\n1.5,2\n", "row 2, column 'T': 'I/O Timeout'"),
        ("T,P\nK,bar\nO/S,O/S\n1.5,2\n", "row 3, column 'T': 'O/S'"),
        ("t,T,P\n06/13/2024,Cal/Test,Hold\n06/14/2024,1,2\n", "row 2, column 'T': 'Cal/Test'"),
        ("t,T,P\n10:00,1,2\n10:01,Hold\n", "row 3, column 'T': 'Hold'"),
        ("T,P\n1.5,2\n####,3\n4,5\n", "row 3, column 'T': '####'"),
        ("T,P\n1.5,2\n#N/A,\n4,5\n", "row 3, column 'T': the value is missing"),
        ("T,P\n85%,2\n90,3\n", "row 2, column 'T': '85%' is not a number"),
        ("T,P\n1.5,2\n3,4\nbad,bad\n", "row 4, column 'T': 'bad' is not a number"),
        ("T;P\n1,200;2\n3,400;4\n", "row 2, column 'T': '1,200' may be a decimal"),
        ("T;P\n1.200;2\n3.400;4\n", "row 2, column 'T': '1.200' may be a decimal"),
        (CLEAN.replace("run", "T"), "2 columns that could be 'T'"),
        (CLEAN.replace("P", "Q"), "no column 'P'"),
        ("", "no table"),
        ("T,P\n", "no table"),
        ("1,2\n3,4\n", "no table"),
        (bytes(range(256)), "neither text nor"),
        (SAVED["xlsx"][:200], "not a readable xlsx"),
        (workbook(data=[["T", "P"], [1, 2], [], [3, "#DIV/0!"]]), "row 4, column 'P'"),
    ],
    ids=lambda given: given[:30] if isinstance(given, str) else "bytes",
)
def test_a_fault_is_located(file, content, message):
    with pytest.raises(ValueError, match=f"runs.csv.*{message}"):
        read_table(file(content), ["T", "P"])


def test_the_decimal_mark_comes_from_the_caller_or_another_column(file):
    path = file("T;P\n1,200;2\n3,400;4\n")
    assert read_table(path, decimal=",")["T"].tolist() == [1.2, 3.4]
    assert read_table(path, decimal=".")["T"].tolist() == [1200, 3400]
    assert read_table(file("T;P\n1.200;2,5\n3.400;4\n"))["T"].tolist() == [1200, 3400]


def test_an_exact_name_wins_over_another_case(file):
    assert read_table(file("CO,Co\n1,2\n"), ["Co", "CO"]).to_numpy().tolist() == [[2, 1]]


def test_a_total_is_left_out_with_a_warning(file):
    with pytest.warns(UserWarning, match="row 5"):
        assert len(read_table(file(CLEAN + "Total,920.375,1200.35\n"))) == 3


def test_a_choice_of_sheets_is_the_callers(file):
    path = file(workbook(one=[["T"], [1]], two=[["T"], [2]]))
    with pytest.raises(ValueError, match="'one', 'two'"):
        read_table(path)
    assert read_table(path, sheet="Two")["T"].tolist() == [2]


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        ("id,400,500.5\n7,1,2\n8,3,4\n", None),
        ("Spectra of March\nid,400,500.5\n-,nm,nm\n7,1,2\n8,3,4\n", None),
        ("Time\t400\t500.5\n10:00\t1\t2\n10:01\t3\t4\n", None),
        ("400 500.5\n1 2\n3 4\n", ["400", "500.5"]),
        ("Plant,North\nsample,400,500.5\na,1,2\nb,3,4\n", ["400", "500.5"]),
        (workbook(data=[["id", 400, 500.5], [7, 1, 2], [8, 3, 4]]), None),
    ],
    ids=range(6),
)
def test_numbers_name_columns(file, content, columns):
    table = read_table(file(content), columns)
    assert table[["400", "500.5"]].to_numpy().tolist() == [[1, 2], [3, 4]]


def test_failed_readings_are_not_taken_for_the_header(file):
    table = read_table(file("t,T,P\n10:00,Hold,Purge\n10:01,No Data,Bad\n10:02,1,2\n"))
    assert table["T"].tolist() == ["Hold", "No Data", 1]


@pytest.mark.parametrize("top", ["", "Logged in bay 8 on the late shift\n\n", "a b\n"])
def test_names_for_a_file_with_no_header(file, top):
    assert read_table(file(top + " 1 2\n 3 4\n"), ["b"], names=["a", "b"]).b.tolist() == [2, 4]


def test_names_lose_no_row_in_silence(file):
    assert read_table(file("Bad,Bad\n,1\n2,3\n"), names=["a", "b"]).index.tolist() == [1, 2, 3]
    with pytest.warns(UserWarning, match="row 1: left out as a header"):
        assert read_table(file(CLEAN), names=["n", "a", "b"]).n.tolist() == [1, 2, 3]
    with pytest.raises(ValueError, match="row 1: 3 cells under 2"):
        read_table(file("1,2,3\n4,5,6\n"), names=["a", "b"])
    with pytest.raises(ValueError, match="names="):
        read_table(file("1,2,3\n4,5,6\n"))


@pytest.mark.parametrize(
    "content",
    [CLEAN + "# 4,5,6\n", "run,T,P\na,1,2\nb\n", "T,P\nInlet heat,Outlet head\n1,2\n"],
)
def test_a_row_that_might_be_data_is_left_out_with_a_warning(file, content):
    with pytest.warns(UserWarning, match="row .: left out"):
        read_table(file(content), ["T", "P"])


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-32"]
)
@pytest.mark.parametrize("name", ["T°", "µ", "Größe", "Cost in €", "Å"])
def test_tiny_files_keep_their_letters(file, name, encoding):
    assert list(read_table(file(f"{name};pH\n75.0;16\n".encode(encoding)))) == [name, "pH"]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_only_accent_may_come_late(file, encoding):
    content = "note,T\n" + f"{'a' * 99},1\n" * 2000 + "été,2\n"
    assert read_table(file(content.encode(encoding))).note.iloc[-1] == "été"


def test_a_stated_encoding(file):
    path = file("Поток,T\n1,2\n".encode("cp1251"))
    assert list(read_table(path, encoding="cp1251")) == ["Поток", "T"]
    for encoding, message in (("utf-8", "not all in the encoding"), ("hex", "not an encoding")):
        with pytest.raises(ValueError, match=message):
            read_table(path, encoding=encoding)


@pytest.mark.filterwarnings("ignore:.*read as fractions")
@pytest.mark.parametrize(
    ("top", "values"),
    [
        (["y (%)"], [12.3, 7]),
        (["y_wt%"], [12.3, 7]),
        (["y", "%"], [12.3, 7]),
        (["y"], [0.123, 0.07]),
    ],
)
def test_a_sheet_and_its_csv_agree_on_percentages(file, top, values):
    book = openpyxl.Workbook()
    for row, cell in enumerate([*top, 0.123, 0.07], 1):
        book.active.cell(row, 1, cell).number_format = "0.0%"
    book.save(stream := io.BytesIO())
    for content in (stream.getvalue(), "\n".join([*top, "12.3%", "7.0%"])):
        assert read_table(file(content)).iloc[:, 0].tolist() == values


def test_sizes_past_the_limits_are_refused(file, monkeypatch):
    packed = workbook(data=[["T", "P"], *VALUES * 500])
    monkeypatch.setattr(files, "MAX_CELLS", 1000)
    with pytest.raises(ValueError, match="1,000 cells"):
        read_table(file(packed))
    monkeypatch.setattr(files, "MAX_BYTES", len(packed))
    with pytest.raises(ValueError, match="unpacks to more than the limit"):
        read_table(file(packed))
    with pytest.raises(ValueError, match="holds more than the limit"):
        read_table(file(CLEAN * len(packed)))


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("x,1.5,2,3", "row 1203: 4 cells under 3"),
        ("x,1.5e,2", "row 1203, column 'T': '1.5e' is not a number"),
        ("x,,2", "row 1203, column 'T': the value is missing"),
    ],
)
def test_a_late_fault_names_its_row(file, monkeypatch, last, message):
    monkeypatch.setattr(cells, "_BLOCK", 1)
    content = 'note,T,P\n"two\nlines",0.5,1\n' + "a,1.5,2\n\n# remark\n" * 399 + "a,1.5,2\n" * 2
    with pytest.raises(ValueError, match=message):
        read_table(file(content + last), ["T", "P"])


def test_many_short_rows_are_filled_with_gaps(file):
    table = read_table(file(",".join("abcdefghijklmnop") + "\n" + "1," * 15 + "1\n" + "2\n" * 5000))
    assert table.count().tolist() == [5001] + [1] * 15
