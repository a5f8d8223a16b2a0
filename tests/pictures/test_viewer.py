import base64
import csv
import io
import time
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.actions.pointer_input import PointerInput
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait

import cassikit as ck
from cassikit.pictures import packing, viewer
from cassikit.pictures.colour import to_srgb, white_level
from cassikit.pictures.labels import short_names

HOSTILE = "=<img src=x onerror=document.title=1>"
NM = [450, 500, 550, 600, 650]
CUBE = np.random.default_rng(0).uniform(-50, 900, (8, 10, 5))
#: The precision that a page states for `CUBE`, and the rounding of the four digits that it shows.
CLOSE = 0.09 + 0.05


class Page:
    """What a person can do and see in the viewer."""

    def __init__(self, browser, downloads):
        self.browser, self.downloads = browser, downloads

    def open(self, path):
        self.browser.get(path.resolve().as_uri())
        self.find("polyline")

    def view(self, cubes, wavelengths=NM, **options):
        self.open(ck.view(cubes, self.downloads.parent / "page.html", wavelengths, **options))

    def find(self, selector, index=0):
        return self.browser.find_elements("css selector", selector)[index]

    def each(self, selector, expression="e.textContent"):
        script = f"return [...document.querySelectorAll(arguments[0])].map((e) => {expression})"
        return self.browser.execute_script(script, selector)

    def choose(self, menu, text):
        Select(self.find(menu)).select_by_visible_text(text)

    def type(self, selector, text, index=0):
        self.find(selector, index).send_keys(Keys.CONTROL, "a", Keys.NULL, text, Keys.ENTER)

    def point(self, row, column, actions=None):
        """Move to a cell of a grid of 8×10 over the first picture."""
        picture = self.find(".picture")
        right, down = (column - 4.5) / 10 * picture.size["width"], (row - 3.5) / 8 * picture.size["height"]
        actions = actions or ActionChains(self.browser, duration=0)
        return actions.move_to_element_with_offset(picture, right, down)

    def drag(self, start, end):
        self.point(*end, self.point(*start).click_and_hold()).release().perform()

    def places(self):
        return self.each(".place", "e.value")

    def readings(self):
        return [float(text.split(": ")[-1].split(",")[0]) for text in self.each("#readings p")]

    def colours(self, kind, index=0, grid=(8, 10)):
        """A picture's colours, at the middle of each cell of a grid."""
        url = self.each(f"[data-kind={kind}] .picture", "e.toDataURL()")[index]
        image = Image.open(io.BytesIO(base64.b64decode(url.split(",")[1])))
        return np.array(image.convert("RGB").resize(grid[::-1], Image.Resampling.NEAREST), int)

    def bars(self, kind):
        labels = self.each(f"[data-kind={kind}] .bar", "e.ariaLabel")
        return np.array([label.split()[1::2] for label in labels], float)

    def plotted(self, plot="#spectra"):
        """Each line's values, as they read against the labels of the axis."""
        ticks = np.array(self.each(f"{plot} text.y", "[e.getAttribute('y'), e.textContent]"), float)
        axis = np.polyfit(*ticks.T, 1)
        lines = self.each(f"{plot} polyline", "[...e.points].map((point) => point.y)")
        return [np.polyval(axis, heights) for heights in lines]

    def save(self, button, name):
        self.find(button).click()
        file, deadline = self.downloads / name, time.monotonic() + 30
        while not (file.exists() and file.stat().st_size) and time.monotonic() < deadline:
            time.sleep(0.02)
        return file

    def save_spectra(self):
        with self.save("#csv", "spectra.csv").open(encoding="utf-8") as stream:
            return list(csv.DictReader(stream))


@pytest.fixture
def page(browser, tmp_path):
    downloads = tmp_path / "downloads"
    browser.execute_cdp_cmd(
        "Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(downloads)}
    )
    yield Page(browser, downloads)
    assert browser.get_log("browser") == []
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0


def test_clicks_and_keys_read_the_cubes_own_values(page, cli, tmp_path):
    ck.write("first.mat", CUBE, NM, provenance={"method": HOSTILE})
    np.save(f"{HOSTILE}.npy", CUBE[..., ::2] / 2)
    assert cli("view", "first.mat", f"{HOSTILE}.npy", "--out", "page.html").status == 0
    page.open(tmp_path / "page.html")
    assert page.browser.title == f"first, {HOSTILE}"
    assert page.each("#spectra .legend") == ["first, Region 1", f"{HOSTILE}, Region 1"]
    assert {"Wavelength, nm, assumed", "Value, as stored"} <= set(page.each("#spectra text"))
    assert f"method: {HOSTILE}" in page.each("details")[0]

    page.point(1, 7).click().perform()
    assert page.readings() == pytest.approx([CUBE[1, 7, 2], CUBE[1, 7, 2] / 2], abs=CLOSE)
    page.find("#band").send_keys(Keys.END)
    assert page.each("#wavelength") == ["650.0 nm"]
    assert page.readings()[0] == pytest.approx(CUBE[1, 7, 4], abs=CLOSE)


def test_each_arrow_key_moves_one_pixel_in_any_cube(page):
    page.view({"odd": np.ones((49, 47, 5)), "small": CUBE})
    page.type(".place", "0,0")
    log = "document.onkeyup = () => (window.seen ??= []).push(document.querySelector('.place').value)"
    page.browser.execute_script(log)
    page.find(".picture").send_keys(Keys.UP, Keys.DOWN * 29, Keys.LEFT, Keys.RIGHT)
    assert page.browser.execute_script("return seen") == [f"{row},0" for row in range(30)] + ["29,0", "29,1"]
    page.type(".place", "0,0")
    page.find("[data-kind=colour] .picture", 1).send_keys(Keys.DOWN * 3, Keys.RIGHT * 12)
    assert page.readings()[1] == pytest.approx(CUBE[3, 9, 2], abs=CLOSE)


def test_a_dim_cube_is_shown_dim_unless_asked_otherwise(page):
    page.view({"truth": CUBE, "dim": CUBE / 5})
    np.testing.assert_allclose(page.plotted(), [CUBE[4, 5], CUBE[4, 5] / 5], atol=CLOSE)
    assert "differ 5 times" in page.find("#brightness").text
    white = white_level(CUBE)
    np.testing.assert_allclose(page.bars("value"), [[0, white]] * 2, rtol=0.005)
    np.testing.assert_allclose(page.colours("colour", 1), to_srgb(CUBE / 5, NM, white), atol=2)

    page.choose("#stretch", "per cube")
    np.testing.assert_allclose(page.bars("value"), [[0, white], [0, white / 5]], rtol=0.005)
    np.testing.assert_allclose(page.plotted()[1], CUBE[4, 5] / 5, atol=CLOSE)
    page.find("#normalise").click()
    np.testing.assert_allclose(page.plotted(), [CUBE[4, 5] / CUBE[4, 5].max()] * 2, atol=1e-3)
    assert "Share of each line's own peak" in page.each("#spectra text")


def test_stretch_exposure_and_white_balance(page):
    cube = np.abs(CUBE) * [0.2, 0.3, 0.5, 0.8, 1]
    cube[:2, :2] = [100, 150, 200, 250, 300]
    page.view(cube)
    page.choose("#palette", "grey")
    page.choose("#stretch", "per band")
    low, high = cube[..., 2].min(), cube[..., 2].max()
    np.testing.assert_allclose(page.bars("value"), [[low, high]], rtol=0.01)
    grey = np.repeat((cube[..., 2:3] - low) / (high - low), 5, 2)
    np.testing.assert_allclose(page.colours("value"), to_srgb(grey, NM, 1), atol=3)

    page.choose("#stretch", "shared")
    page.find("#exposure").send_keys(Keys.RIGHT * 2)
    np.testing.assert_allclose(page.bars("value"), [[0, white_level(cube) / 2]], rtol=0.005)

    page.type(".place", "0:2,0:2")
    assert np.ptp(page.colours("colour")[0, 0]) > 40
    page.find("#balance").click()
    page.point(6, 6).click().perform()
    assert np.ptp(page.colours("colour")[0, 0]) <= 1


def test_a_cube_is_blank_at_wavelengths_that_it_lacks(page, tmp_path):
    ck.write(tmp_path / "infrared.h5", CUBE, [700, 750, 800, 850, 900])
    page.view({"visible": CUBE, "infrared": tmp_path / "infrared.h5"})
    assert page.each(".cube figcaption span") == ["sRGB", "550.0 nm", "False colour", "No band at 550.0 nm"]
    page.find("#band").send_keys(Keys.RIGHT * 3)
    assert page.each("#wavelength, [data-kind=value] span") == ["700.0 nm", "No band at 700.0 nm", "700.0 nm"]
    assert page.readings() == pytest.approx([CUBE[4, 5, 0]], abs=CLOSE)
    assert not page.find("#compare").is_displayed()


def test_zoom_and_pan_move_every_cube_alike(page):
    page.view({"a": CUBE, "b": CUBE})
    page.type(".place", "7,0")
    whole = page.colours("value")
    ActionChains(page.browser).scroll_from_origin(
        ScrollOrigin(page.find(".picture"), 0, 0), 0, -200
    ).perform()
    page.find("#pan").click()
    page.drag((0, 0), (7, 9))
    for index in (0, 1):
        np.testing.assert_array_equal(page.colours("value", index, grid=(4, 5)), whole[:4, :5])
    page.find("#pixel").click()
    page.point(3, 9).click().perform()
    assert page.places() == ["1,4"]
    page.find("#fit").click()
    np.testing.assert_array_equal(page.colours("value", 1), whole)


def test_regions_are_saved_as_spectrum_measures_them(page, tmp_path):
    file, sigma = tmp_path / "cube.h5", np.abs(CUBE[::-1]) / 10
    ck.write(file, CUBE, NM, provenance={"units": "reflectance"})
    ck.write(tmp_path / "cube.sigma.h5", sigma, NM)
    page.view(file)
    assert {"Reflectance", "Shaded: ± the reconstruction's σ"} <= set(page.each("#spectra text"))
    np.testing.assert_allclose(page.bars("sigma"), [[0, white_level(sigma)]], rtol=0.005)

    page.find("#box").click()
    page.drag((5, 6), (2, 3))
    page.find("#add").click()
    page.type(".place", "9,0", 1)
    assert "within 0:8,0:10" in page.each(".place", "e.validationMessage")[1]
    page.type(".place", "7,1", 1)
    page.type(".name", '=a,"µ"', 1)
    assert page.places() == ["2:6,3:7", "7,1"]

    rows = page.save_spectra()
    assert [row["region"] for row in rows] == ["Region 1"] * 5 + ['\'=a,"µ"'] * 5
    expected = ck.spectrum(file, page.places())
    for row in rows:
        found, band = expected[row["place"]], NM.index(float(row["wavelength_nm"]))
        assert int(row["pixels"]) == found.pixels and float(row["precision"]) <= 0.09
        for column in ("mean", "std", "sigma"):
            assert abs(float(row[column]) - getattr(found, column)[band]) <= float(row["precision"])
    page.find(".region button").click()
    np.testing.assert_allclose(page.plotted(), [CUBE[7, 1]], atol=CLOSE)


def test_the_difference_and_the_files_of_pictures_and_plots(page):
    other = CUBE.copy()
    other[1, 2] += 100
    other[6, 8] -= 100
    page.view({"a": CUBE, "b": other})
    page.choose("#pair", "b − a")
    colours = page.colours("difference")
    assert (colours[1, 2].argmax(), colours[6, 8].argmax()) == (0, 2) and colours[0, 0].min() > 250
    np.testing.assert_allclose(page.bars("rms"), [[0, 100]], rtol=0.005)
    page.point(6, 8).click().perform()
    assert page.readings()[2] == pytest.approx(-100, abs=2 * CLOSE)

    picture = Image.open(page.save("[data-kind=difference] button", "b-−-a-550.0-nm.png")).convert("RGB")
    assert tuple(colours[1, 2]) in {colour for _, colour in picture.getcolors(2**16)}
    svg = ElementTree.parse(page.save("#spectra .svg", "spectra.svg")).getroot()
    assert {"Wavelength, nm", "b − a, Region 1"} <= set(svg.itertext())
    plot = Image.open(page.save("#spectra .png", "spectra.png")).convert("RGB")
    assert plot.width > 1000 and (0x00, 0x72, 0xB2) in {colour for _, colour in plot.getcolors(2**20)}


def test_a_series_has_a_time_slider_and_a_plot_over_time(page):
    series = CUBE * np.linspace(1, 0.4, 7)[:, None, None, None]
    page.view({"series": series, "still": CUBE}, frames="1::2")
    page.find("#frame").send_keys(Keys.END)
    assert page.each("#frame-number") == ["Frame 5"]
    assert page.readings() == pytest.approx([series[5, 4, 5, 2], CUBE[4, 5, 2]], abs=CLOSE)
    np.testing.assert_allclose(page.plotted("#history"), [series[1::2, 4, 5, 2]], atol=CLOSE)
    assert [row["frame"] for row in page.save_spectra()[::5]] == ["1", "3", "5", ""]
    page.find("#play").click()
    WebDriverWait(page.browser, 30, 0.05).until(lambda _: page.each("#frame-number") == ["Frame 1"])


def test_large_dark_and_one_band_cubes_open_on_a_phone(page, phone, monkeypatch):
    monkeypatch.setattr(viewer, "MAX_VALUES", 1000)
    monkeypatch.setattr(packing, "MAX_FINE_VALUES", 100)
    page.view({"large": np.full((30, 30, 4), 7000.0), "dark " * 20: np.zeros((5, 5, 1))}, "500:600")
    page.find("#band").send_keys(Keys.HOME)
    assert page.readings() == [7000, 0] and page.places() == ["14:16,14:16"]
    text = page.find("body").text
    assert "30×30×4, averaged 2×2" in text and "within 0.1%" in text and "within 0.01%" in text
    assert page.each("html", "e.scrollWidth") == [phone]


def test_a_finger_places_a_pixel_and_draws_a_box(page, phone):
    def finger():
        return ActionChains(page.browser, duration=0, devices=[PointerInput("touch", "finger")])

    page.view(CUBE)
    page.point(1, 7, finger()).click().perform()
    assert page.places() == ["1,7"]
    page.find("#box").click()
    page.point(6, 8, page.point(2, 3, finger()).click_and_hold()).release().perform()
    assert page.places() == ["2:7,3:9"]


@pytest.mark.parametrize(
    ("paths", "names"),
    [
        (["run/truth/toy.npy", "run/gap-tv/toy.npy"], ["truth", "gap-tv"]),
        (["a/x.npy", "b/x.npy", "y.npy"], ["x (a)", "x (b)", "y"]),
        (["x.npy", "x.mat"], ["x (.npy)", "x (.mat)"]),
        (["x.npy", "x.npy"], ["x (1)", "x (2)"]),
        (["tuesday_leaf_sample_wet_final.h5", "tuesday_leaf_sample_dry_final.h5"], ["…wet…", "…dry…"]),
    ],
)
def test_names_are_short_and_distinct(paths, names):
    assert short_names(paths) == names


def test_mistakes_are_named_and_overwrite_nothing(cli, monkeypatch):
    np.save("cube.npy", np.ones((8, 8, 2)))
    np.save("frame.npy", np.ones((8, 8)))
    np.save("nan.npy", np.full((8, 8, 2), np.nan))
    np.save("series.npy", np.ones((3, 8, 8, 2)))
    assert ".html" in cli("view", "cube.npy", "--out", "cube.npy").err
    assert np.load("cube.npy").shape == (8, 8, 2)
    assert "Give a cube" in cli("view", "frame.npy").err
    assert "NaN" in cli("view", "nan.npy").err
    assert "Give START:STOP" in cli("view", "series.npy", "--frames", "::0").err
    assert "Choose from 0:3" in cli("view", "series.npy", "--frames", "5:").err
    monkeypatch.setattr(viewer, "MAX_PAGE_VALUES", 400)
    assert "fewer cubes" in cli("view", "cube.npy", "series.npy").err
