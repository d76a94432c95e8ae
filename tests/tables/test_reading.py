import io

import numpy as np
import openpyxl
import pandas as pd
import pytest

from idaes_tnn.tables import read_table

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
