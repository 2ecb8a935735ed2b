"""Checks the CSV reader on files as spreadsheets and Python save them."""

import csv
import io
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pytest

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize(
    "text",
    [
        "a,note,b\n1.5,x,-2\n3,y,4e3\n",
        '\ufeff"a","note","b"\r\n"1.5","say ""hi"", then\r\nleave",-2\r\n3,,4E+03\r\n,,\r\n\r\n',
        'a, note, b,\r1.5, 5" disk, -2,\r+3, y, 4000',
        "a;note;b\n1.5;x, y;-2\n3;y;4000\n",
        "a;price, EUR;b\n1,5;1,25;\u22122\n3;2,50;4000\n",
        'a,b\n"1,5",-2\n3,4000\n',
        "a\tnote\tb\n1,5\t\t-2\n3\t\t4000\n",
        "a|b\r\r\n1.5|-2\r\r\n3|4000\r\r\n",
        "\ufeffsep=:\r\na:b\r\n1.5:-2\r\n3:4000\r\n",
        "Sales, 2024;\nExported:;2024-01-31\n;\nA ;B\u00a0\n1,5;-2\n;\n  \n3;4000\n",
        "a,b\n1.5,-2\na,b\n3,4000\n",
    ],
)
def test_csv_as_spreadsheets_save_it(probe, text):
    assert probe("csv", text.encode(), "b", "a").tolist() == [[-2, 1.5], [4000, 3]]


def test_other_columns_may_hold_anything(probe):
    assert probe("csv", b"word,a,x,x\n\xfc,1\nsum,2,1,1\n,3,#REF!,\n", "a").tolist() == [[1], [2], [3]]


def test_given_marks_are_taken(probe):
    assert probe("european_csv", b"a;b\n1,500;2\n", "a").tolist() == [[1.5]]
    probe("european_csv", b"a;b\n1.500;2\n", "a", refused='row 2, column "a"')


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_what_python_writes_is_read_exactly(probe, delimiter, quoting):
    numbers = RANDOM.normal(size=(300, 2)) * 10.0 ** RANDOM.integers(-30, 30, (300, 2))
    file = io.StringIO()
    rows = [[a, "".join(RANDOM.choice(list(',;\t|"\n\r x'), 4)), b] for a, b in numbers.tolist()]
    csv.writer(file, delimiter=delimiter, quoting=quoting).writerows([["a", "note", "b"], *rows])
    assert (probe("csv", file.getvalue().encode(), "a", "b") == numbers).all()


@pytest.mark.parametrize(
    "pattern",
    [
        "%Y-%m-%dT%H:%M:%S%z",
        "%Y/%m/%d %H:%M:%S.000",
        "%d.%m.%Y %H:%M:%S",
        "%d/%m/%Y %H:%M:%S",
        "%m/%d/%Y %I:%M:%S %p",
        "%d-%b-%Y %H:%M:%S UTC",
        "%B %d, %Y, %H:%M:%S",
    ],
)
def test_dates_are_as_in_python(probe, pattern):
    seconds = RANDOM.integers(-4e9, 8e9, 200).tolist()
    zone = timezone(-timedelta(hours=3, minutes=30)) if "%z" in pattern else UTC
    text = "".join(f'"{datetime.fromtimestamp(each, zone):{pattern}}"\n' for each in seconds)
    assert probe("dates", f"when\n{text}".encode(), "when").tolist() == seconds


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"a,b\n1,2\n,3\n", 'row 3, column "a": the cell is empty'),
        (b"a\n1\n\n3\n", 'row 3, column "a"'),
        (b'a,b\n"1,234",2\n', 'row 2, column "a": "1,234" is ambiguous'),
        (b"a;b\n1.234;2\n", '"1.234" is ambiguous'),
        (b"a,b\n#N/A,2\n", "#N/A"),
        (b"a,b\n+-5,2\n", "+-5"),
        (b"a,b\n1e400,2\n", "range"),
        (b"a,b\n1,5,2\n", "row 2: it has 3 cells"),
        (b"a\n1,5\n2,5\n", "decimal comma"),
        (b'a,b\n1,"2\n', "row 2: a quote"),
        (b"x,a\nm,1\nn,2\nTotal,3\n", "row 4: it is labelled as a total"),
        (b"a,a\n1,2\n", "2 columns"),
        (b"b;c\n1;2\n", 'no column "a" among "b", "c"'),
        ("a,b\n1,2\n".encode("utf-16"), "UTF-16"),
        (b"", "empty"),
    ],
)
def test_bad_csv(probe, contents, cause):
    probe("csv", contents, "a", refused=cause)
