"""The report's verdict on known results, and its page in a real browser."""

import base64
import io
import os
import shlex
import shutil
import sys

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter
from selenium import webdriver
from selenium.webdriver.common.by import By

from csu_fast.report import Report, Sample, verdict, write_report
from csu_fast.report.pictures import picture
from csu_fast.report.residual import examine
from tests.helpers import ROOT, run

MARKUP = "<img src=x onerror=\"document.title='run'\"> {{ 1 + 1 }} & 'é'.tif"
COMMAND = ["csu-fast", "denoise", MARKUP, "$(date); b", "-o", "two words"]


@pytest.fixture
def headline(tmp_path):
    def of(*pairs):
        samples = [Sample("sample", noisy, denoised) for noisy, denoised in pairs]
        return write_report(Report(samples), tmp_path / "report.html")

    return of


def blurred(image, sigma=3):
    return gaussian_filter(image.astype(float), sigma)


def test_the_verdict_tells_good_from_blurred_and_unchanged(headline, scene, model):
    noisy = scene[0]
    good, smooth, same = ((noisy, one) for one in (model.predict(noisy), blurred(noisy), noisy))
    assert headline(good) == verdict.SOUND.headline
    assert headline(good, same) == verdict.BARELY_CHANGED.headline
    assert headline(good, same, smooth) == verdict.DETAIL_LOST.headline
    assert headline(good, (0 * noisy, 0 * noisy)) == verdict.SOUND.headline


def test_correlated_noise_is_no_fault(headline, scene):
    truth = scene[1].astype(float)
    noise = blurred(np.random.default_rng(0).normal(0, truth.std(), truth.shape), 0.8)
    assert examine((truth + noise)[None], truth[None]).neighbour_correlation > 0.6
    assert headline((truth + noise, truth)) == verdict.SOUND.headline


@pytest.mark.parametrize("name", ["Confocal_MICE_1", "TwoPhoton_BPAE_G_1", "WideField_BPAE_G_1"])
def test_the_verdict_on_real_microscope_images(headline, shared, name):
    noisy, truth = (
        np.asarray(Image.open(shared / "FMD" / side / f"{name}.png")) for side in ("noisy", "gt")
    )
    assert headline((noisy, truth)) == verdict.SOUND.headline
    assert headline((noisy, 0.9 * noisy + 0.1 * truth)) == verdict.BARELY_CHANGED.headline
    assert headline((noisy, blurred(noisy, 8))) == verdict.DETAIL_LOST.headline


@pytest.mark.filterwarnings("error")
def test_awkward_samples(headline, scene):
    noisy, truth = (image.astype(np.float32) for image in scene)
    holed = noisy.copy()
    holed[:20], holed[100, 100] = np.nan, np.inf
    assert headline((holed, truth)) == verdict.SOUND.headline
    assert headline((np.stack([noisy] * 4), np.stack([truth] * 4))) == verdict.SOUND.headline
    for part in np.s_[:1, :1], np.s_[:1], np.s_[:30, :30]:
        assert headline((noisy[part], truth[part])) == verdict.NOT_JUDGED.headline
    assert headline((noisy * np.nan, truth)) == headline() == verdict.NOT_JUDGED.headline


def test_a_name_that_is_not_unicode(scene, tmp_path):
    write_report(Report([Sample("caf\udce9.tif", *scene)]), tmp_path / "report.html")
    assert "caf\\udce9.tif" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize("channels", [1, 3])
def test_pictures_decode_to_their_values(channels):
    values = np.random.default_rng(0).integers(0, 256, (channels, 5, 7))
    data = base64.b64decode(picture(values, 0, 255).uri.partition(",")[2])
    assert (
        np.asarray(Image.open(io.BytesIO(data)).convert("RGB")) == values.transpose(1, 2, 0)
    ).all()


def test_it_imports_no_torch():
    probe = "import sys, csu_fast.report; print('torch' in sys.modules)"
    assert run(sys.executable, "-c", probe, cwd=ROOT).strip() == "False"


@pytest.fixture(scope="module")
def page(scene, tmp_path_factory):
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("no chromium and chromedriver on the PATH")
    noisy, truth = scene
    path = tmp_path_factory.mktemp("report") / "report.html"
    curve = [(stage, step, 1 / step) for stage in ("teacher", MARKUP) for step in range(1, 500)]
    samples = [Sample(MARKUP, noisy, truth, np.sqrt(truth))]
    write_report(Report(samples, [MARKUP], curve, {MARKUP: 61.23}, COMMAND), path)

    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    flags = "headless disable-gpu disable-quic disable-component-update window-size=1280,1200"
    for flag in [*flags.split(), "host-resolver-rules=MAP * ~NOTFOUND", "no-proxy-server"]:
        options.add_argument(f"--{flag}")
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")  # it will not start as root otherwise
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        browser.get(path.as_uri())
        yield browser


def test_the_page_shows_everything_from_its_one_file(page):
    images = page.find_elements(By.TAG_NAME, "img")
    assert [image.get_property("naturalWidth") for image in images] == [192, 192, 192, 17, 192]
    assert len(page.find_elements(By.TAG_NAME, "polyline")) == 2
    assert verdict.SOUND.headline in page.find_element(By.ID, "verdict").text
    assert page.execute_script("return performance.getEntriesByType('resource')") == []
    assert page.get_log("browser") == []


def test_names_stay_text(page):
    assert page.title == "Denoising report"
    for selector in ".sample h2", "#noise", "#timings td", ".curves figure + figure b":
        assert page.find_element(By.CSS_SELECTOR, selector).text == MARKUP
    assert shlex.split(page.find_element(By.ID, "command").text) == COMMAND


def test_dragging_the_slider_uncovers_the_noise(page):
    slider = page.find_element(By.CSS_SELECTOR, ".compare input")

    def grain_after_dragging(share):
        distance = int(share * slider.size["width"])
        webdriver.ActionChains(page).drag_and_drop_by_offset(slider, distance, 0).perform()
        shot = np.asarray(Image.open(io.BytesIO(slider.screenshot_as_png)).convert("L"), float)
        return abs(np.diff(shot, axis=0)).mean()

    assert grain_after_dragging(0.49) > 2 * grain_after_dragging(-0.49)
