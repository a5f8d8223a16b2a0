import numpy as np
import pytest
from selenium.webdriver import ActionChains, Keys

import cassikit as ck
from cassikit.pictures import viewer

HOSTILE = "<img src=x onerror=document.title=1>"


def open_page(browser, path):
    browser.get(path.resolve().as_uri())
    browser.find_element("css selector", "polyline")


def readings(browser):
    return [element.text for element in browser.find_elements("class name", "reading")]


def value(reading):
    return float(reading.split(": ")[1])


def test_clicking_and_sliding_show_the_cubes_own_values(browser, cli, tmp_path):
    cube = np.random.default_rng(0).uniform(-50, 900, (8, 10, 5))
    ck.write("first.mat", cube, [450, 500, 550, 600, 650])
    np.save(f"{HOSTILE}.npy", cube[..., ::2] / 2)
    assert cli("view", "first.mat", f"{HOSTILE}.npy", "--out", "page.html").status == 0
    open_page(browser, tmp_path / "page.html")

    picture = browser.find_element("class name", "picture")
    right, up = picture.size["width"] * 0.25, picture.size["height"] * -0.3125
    ActionChains(browser).move_to_element_with_offset(picture, right, up).click().perform()
    first, second = readings(browser)
    assert first.startswith("Row 1, column 7, 550.0 nm")
    assert (value(first), value(second)) == pytest.approx((cube[1, 7, 2], cube[1, 7, 2] / 2), rel=0.01)

    picture.send_keys(Keys.ARROW_DOWN)
    browser.find_element("id", "band").send_keys(Keys.END)
    assert browser.find_element("id", "wavelength").text == "5 of 5: 650.0 nm"
    assert value(readings(browser)[0]) == pytest.approx(cube[2, 7, 4], rel=0.01)
    read_canvas = (
        "return [...document.querySelector('canvas').getContext('2d').getImageData(0, 0, 10, 8).data]"
    )
    red = np.reshape(browser.execute_script(read_canvas), (8, 10, 4))[..., 0]
    np.testing.assert_allclose(red, 255 * (cube[..., 4] / cube.max()).clip(0) ** (1 / 2.2), atol=2)

    lines = browser.find_elements("css selector", "polyline")
    heights = [float(point.split(",")[1]) for point in lines[0].get_attribute("points").split()]
    assert len(lines) == 2 and np.corrcoef(heights, cube[2, 7])[0, 1] < -0.9999
    assert browser.title == f"first.mat, {HOSTILE}.npy"
    assert browser.get_log("browser") == []
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0


def test_large_dark_and_one_band_cubes_open(browser, tmp_path, monkeypatch):
    monkeypatch.setattr(viewer, "MAX_VALUES", 1000)
    cubes = {"large": np.full((30, 30, 4), 7000.0), "dark": np.zeros((5, 5, 1))}
    open_page(browser, ck.view(cubes, tmp_path / "page.html", "500:600"))
    assert [value(reading) for reading in readings(browser)] == [7000, 0]
    text = browser.find_element("tag name", "body").text
    assert "30×30×4, averaged 2×2" in text and "its own scale" in text
    assert browser.get_log("browser") == []


def test_mistakes_are_named_and_overwrite_nothing(cli):
    np.save("cube.npy", np.ones((8, 8, 2)))
    np.save("frame.npy", np.ones((8, 8)))
    np.save("nan.npy", np.full((8, 8, 2), np.nan))
    assert ".html" in cli("view", "cube.npy", "--out", "cube.npy").err
    assert np.load("cube.npy").shape == (8, 8, 2)
    assert "Give a cube" in cli("view", "frame.npy").err
    assert "NaN" in cli("view", "nan.npy").err
