import pytest

import cassikit as ck

FRAME = [[5, 1.5, 20], [3.25, 7, 0], [9, -2, 4]]


def read(tmp_path, text):
    (tmp_path / "frame.csv").write_bytes(text.encode())
    return ck.read(tmp_path / "frame.csv").tolist()


@pytest.mark.parametrize(
    "text",
    [
        "5,1.5,20\n3.25,7,0\n9,-2,4",
        "\ufeff5;1,5;20\r\n3,25;7;0\r\n\r\n9;-2;4\r\n;;\r\n",
        "5\t1.5\t20\t\n3.25\t7\t0\t\n9\t-2\t4\t\n",
        "   5.0e+00   1.5e+00   2.0e+01\n   3.25e+00   7   0\n   9  -2   4\n",
        '"5", "1.5", "20"\n"3.25", "7", "0"\n"9", "-2", "4"\n',
        "Camera 2\nExposure,10\n\na,b,c\n5,1.5,20\n3.25,7,0\n9,-2,4\nEnd of data\n",
        "# one\n# two\n# three\n# four\n# five\n5 1.5 20\n3.25 7 0\n9 -2 4\n",
        ",0,1,2\n0,5,1.5,20\n1,3.25,7,0\n2,9,-2,4\n",
        "0,1,2\n5,1.5,20\n3.25,7,0\n9,-2,4\n",
        ",5,1.5,20\n,3.25,7,0\n,9,-2,4\n",
    ],
)
def test_frames_as_people_save_them(tmp_path, text):
    assert read(tmp_path, text) == FRAME


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no table of numbers"),
        (",1.5,20\n3,7,0\n9,2,4", "line 1: '' is not a plain number"),
        ("5,1,20\n3,#N/A,0\n9,2,4", "line 2: '#N/A' is not"),
        ("5,1,20\n3,7,0\n9,2,4\n8", "line 4 has 1 values, not 3"),
        ('5,"1,500",20\n3,7,0\n9,2,4', "line 1: '1,500' is not"),
        ("5\t1,500\t20\n3\t7\t0\n9\t2\t4", "1,500 may mark decimals or thousands"),
    ],
)
def test_a_damaged_or_ambiguous_table_is_refused(tmp_path, text, message):
    with pytest.raises(ck.CassiError, match=message):
        read(tmp_path, text)
