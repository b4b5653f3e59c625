"""The plugin in a real napari window. test_napari.py runs this file on a virtual screen."""

import os
import sys
import time

import dask.array as da
import napari
import numpy as np
import pytest
from magicgui import widgets
from qtpy.QtWidgets import QApplication

import csu_fast
from tests.helpers import gain_in_db, same_weights

GEOMETRY = {"scale": (2.0, 0.1, 0.1), "translate": (0, 5, -3), "units": ("s", "um", "um")}


def _stay_offline(event, _):
    assert event not in ("socket.connect", "socket.getaddrinfo"), "napari went online"


sys.addaudithook(_stay_offline)


@pytest.fixture(scope="module")
def window():
    viewer = napari.Viewer()
    yield viewer
    viewer.close()


@pytest.fixture
def viewer(window):
    window.layers.clear()
    return window


@pytest.fixture
def widget(viewer):
    dock, widget = viewer.window.add_plugin_dock_widget("csu_fast", "Denoise")
    yield widget
    viewer.window.remove_dock_widget(dock)


@pytest.fixture
def choose_file(monkeypatch):
    return lambda path: monkeypatch.setattr(widgets, "show_file_dialog", lambda *_, **__: str(path))


@pytest.fixture
def loaded(widget, choose_file):
    """The widget, with the model that test_napari.py trained."""
    choose_file(os.environ["MODEL_FILE"])
    widget.load.native.click()
    return widget


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        QApplication.processEvents()
        time.sleep(0.01)


def denoise(widget):
    widget.start.native.click()
    wait_until(lambda: widget.worker is None)
    return widget.status.value


def test_learn_denoise_and_save(viewer, widget, scene, choose_file, tmp_path):
    viewer.add_image(scene[0], name="cells")
    widget.seconds.value = 1
    assert not widget.save.enabled
    assert denoise(widget) == "Done."
    assert np.allclose(viewer.layers["cells denoised"].data, widget.model.predict(scene[0]), atol=1)
    choose_file(tmp_path / "model.safetensors")
    widget.save.native.click()
    assert same_weights(csu_fast.load(tmp_path / "model.safetensors"), widget.model)


def test_a_loaded_model_gives_layers_that_lie_on_the_input(viewer, loaded, scene):
    noisy, truth = (np.stack([image, image.T]) for image in scene)
    viewer.add_image(np.ones((9, 9)))
    loaded.layer.value = source = viewer.add_image(
        noisy, name="cells", colormap="green", **GEOMETRY
    )
    model = loaded.model
    assert denoise(loaded) == "Done."
    assert loaded.model is model
    result, errors = viewer.layers["cells denoised"], viewer.layers["cells uncertainty"]
    assert gain_in_db(noisy, result.data, truth) > 4
    assert np.allclose(errors.data, model.uncertainty(noisy), rtol=1e-3)
    assert result.colormap.name == "green"
    for layer in result, errors:
        assert layer.units == source.units
        assert layer.data_to_world((1, 20, 30)) == source.data_to_world((1, 20, 30))


def test_colour_and_multiscale_layers(viewer, loaded, scene):
    colour = np.stack([scene[0]] * 3, axis=2)
    pyramid = [da.from_array(colour, chunks=64), colour[::2, ::2]]
    viewer.add_image(pyramid, name="slide", rgb=True, multiscale=True)
    assert denoise(loaded) == "Done."
    result = viewer.layers["slide denoised"]
    assert result.rgb
    assert np.allclose(result.data, loaded.model.predict(colour), atol=1)


def test_cancel_while_learning(viewer, widget, scene):
    viewer.add_image(scene[0])
    widget.seconds.value = 200
    widget.start.native.click()
    wait_until(lambda: widget.progress.value > 0)
    assert not widget.start.enabled
    widget.cancel.native.click()
    wait_until(lambda: widget.start.enabled)
    assert (widget.status.value, widget.model, len(viewer.layers)) == ("Cancelled.", None, 1)


def test_cancel_while_denoising(viewer, loaded, scene):
    viewer.add_image(np.broadcast_to(scene[0], (2000, 192, 192)))
    shown = []
    loaded.progress.changed.connect(shown.append)
    loaded.start.native.click()
    wait_until(lambda: loaded.status.value == "Denoising…")
    loaded.cancel.native.click()
    wait_until(lambda: loaded.worker is None)
    assert (loaded.status.value, len(viewer.layers)) == ("Cancelled.", 1)
    assert max(shown, default=0) < 50


def test_slips_are_explained(viewer, widget, scene, choose_file, tmp_path):
    assert denoise(widget) == "Open an image first."
    viewer.add_image(scene[0])
    widget.axes.value = "TYX"
    assert "do not fit" in denoise(widget)
    widget.axes.value = ""
    widget.layer.value = viewer.add_image(np.broadcast_to(scene[0], (2**25, 192, 192)))
    assert "would not fit in memory" in denoise(widget)
    (path := tmp_path / "<b>notes.pt").write_text("not a model")
    choose_file(path)
    widget.load.native.click()
    assert "<b>notes.pt: cannot be read" in widget.status.value
    assert widget.model is None
