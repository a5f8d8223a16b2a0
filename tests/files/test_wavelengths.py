import pytest

from cassikit import CassiError
from cassikit.files.wavelengths import read_wavelength_list

EXPECTED = (453.3, 457.6, 1462.1)


def read(tmp_path, text):
    path = tmp_path / "wavelengths.csv"
    path.write_bytes(text.encode())
    return read_wavelength_list(path)


@pytest.mark.parametrize(
    "text",
    [
        "453.3\n457.6\n1462.1",
        "453.3,457.6,1462.1\r\n",
        "453.3 457.6 1462.1",
        "[453.3, 457.6, 1462.1]",
        "\ufeffCamera 2, prism\r\n\r\nwavelength (nm)\r\n453.3\r\n\r\n457.6\r\n1462.1\r\n,\r\n",
        "band,nm,response\n1,453.3,0.5\n2,457.6,0.7\n3,1462.1,0.9\n",
        "band;nm\n1;453,3\n2;457,6\n3;1.462,1\n",
        'nm\n453.3\n457.6\n"1,462.1"\n',
        "453,3\n457,6\n1462,1\n",
        "band\t1\t2\t3\nnm\t453.3\t457.6\t1462.1\n",
        "453.3 nm\n457.6 nm\n1462.1 nm\n",
        "band,centre\n-,-\n1,453.3\n2,457.6\n3,1462.1\n",
        "0.4533\n0.4576\n1.4621\n",
        "4.533e+02\n4.576e+02\n1.4621e+03\n",
    ],
)
def test_lists_as_people_save_them(tmp_path, text):
    assert read(tmp_path, text) == EXPECTED


@pytest.mark.parametrize(
    "text",
    [
        "",
        "nm\n",
        "450\nlost\n470\n",
        "nm\n#N/A\n460\n470\n",
        "1;\n2;460\n3;470\n",
        "470\n460\n450\n",
        "1\n2\n3\n",
    ],
)
def test_a_list_with_a_band_missing_or_out_of_order_is_refused(tmp_path, text):
    with pytest.raises(CassiError, match="holds no list of wavelengths"):
        read(tmp_path, text)


def test_two_candidate_columns_are_not_guessed_between(tmp_path):
    with pytest.raises(CassiError, match="starting at 445 and 455"):
        read(tmp_path, "from;to\n455;445\n465;455\n475;465\n")


@pytest.mark.parametrize(
    "text",
    [
        "\n460\n470\n",
        '""\n460\n470\n',
        "wavelength (nm)\n\n460\n470\n",
        ",460,470",
        "\t460\t470",
        "nm;;460;470",
        "blue,\ngreen,460\nred,470",
        "band,nm\n1,\n2,460\n3,470",
    ],
)
def test_a_blank_first_entry_is_refused(tmp_path, text):
    with pytest.raises(CassiError, match="an entry is blank"):
        read(tmp_path, text)


@pytest.mark.parametrize("entry", ["45O", "l50", "4 50", "450x", "?", "-", "missing", "None", "n.a."])
@pytest.mark.parametrize("form", ["{}\n460\n470", "nm\n{}\n460\n470", "{},460,470", "430\n440\n{}"])
def test_an_unreadable_entry_at_either_end_is_refused(tmp_path, form, entry):
    with pytest.raises(CassiError, match="holds no list of wavelengths"):
        read(tmp_path, form.format(entry))


@pytest.mark.parametrize(
    "title", ["Camera 2\n", "Prism of the second camera\n\n", "Bands\n-----\n", "1st try\n"]
)
def test_a_title_is_passed_over_aloud(tmp_path, caplog, title):
    assert read(tmp_path, title + "453.3\n457.6\n1462.1\n") == EXPECTED
    assert "453.3 for the first band" in caplog.text


def test_a_falling_list_points_to_the_direction(tmp_path):
    with pytest.raises(CassiError, match=r"fall from 470 to 450.*--direction"):
        read(tmp_path, "band,nm,response\n1,470,0.5\n2,460,0.6\n3,450,0.7\n")
