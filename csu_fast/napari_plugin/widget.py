"""The dock widget."""

import functools
from typing import Any

import napari
import numpy as np
from magicgui import widgets
from napari.layers import Image

from csu_fast import api, lazy
from csu_fast.errors import InputError
from csu_fast.napari_plugin.worker import DenoiseWorker, Outcome

_GEOMETRY = ("scale", "translate", "rotate", "shear", "affine", "units", "axis_labels", "rgb")
_MODEL_FILES = "Models (*.safetensors *.pth *.pt)"


class DenoiseWidget(widgets.Container):
    def __init__(self, viewer: napari.Viewer) -> None:
        self._viewer = viewer
        self.model: api.Model | None = None
        self.worker: DenoiseWorker | None = None
        self.layer: Any = widgets.create_widget(annotation=Image, label="Layer")
        self.axes = widgets.LineEdit(
            label="Axes", tooltip="Such as TCYX. By default, from the layer's axis labels."
        )
        self.seconds = widgets.SpinBox(
            label="Seconds to learn", max=86400, tooltip="0 chooses a budget that suits the image."
        )
        self.reuse = widgets.CheckBox(text="Reuse the model instead of learning")
        self.start = widgets.PushButton(text="Denoise")
        self.cancel = widgets.PushButton(text="Cancel")
        self.save = widgets.PushButton(text="Save model…")
        self.load = widgets.PushButton(text="Load model…")
        self.progress = widgets.ProgressBar(max=100)
        self.status = widgets.TextEdit()
        self.status.read_only = True
        rows = [
            widgets.Container(widgets=row, layout="horizontal", labels=False)
            for row in ([self.start, self.cancel], [self.save, self.load])
        ]
        settings = widgets.Container(widgets=[self.layer, self.axes, self.seconds])
        super().__init__(
            widgets=[settings, self.reuse, *rows, self.progress, self.status], labels=False
        )
        self.start.clicked.connect(self._start)
        self.cancel.clicked.connect(self._cancel)
        self.save.clicked.connect(self._save_model)
        self.load.clicked.connect(self._load_model)
        self._enable()

    def _enable(self) -> None:
        self.start.enabled = self.load.enabled = self.worker is None
        self.cancel.enabled = self.worker is not None
        self.save.enabled = self.reuse.enabled = self.model is not None

    def _say(self, message: object) -> None:
        self.status.native.setPlainText(str(message))  # names are text, never markup

    def _start(self) -> None:
        if (layer := self.layer.value) is None:
            self._say("Open an image first.")
            return
        self.worker = worker = DenoiseWorker(
            layer.data[0] if layer.multiscale else layer.data,
            self.axes.value.strip() or _axes_of(layer),
            self.model if self.reuse.value else None,
            self.seconds.value or None,
        )
        worker.progressed.connect(self._show_progress)
        worker.trained.connect(self._keep)
        worker.returned.connect(functools.partial(self._add_layers, layer))
        worker.errored.connect(self._say)
        worker.finished.connect(self._finish)
        self._show_progress("Starting", 0)
        self._enable()
        worker.start()

    def _cancel(self) -> None:
        if self.worker is not None:
            self.worker.quit()

    def _show_progress(self, activity: str, done: float) -> None:
        self._say(f"{activity}…")
        self.progress.value = round(100 * done)

    def _keep(self, model: api.Model) -> None:
        self.model = model
        self._enable()

    def _finish(self) -> None:
        if self.worker is not None and self.worker.abort_requested:
            self._say("Cancelled.")
        self.worker, self.progress.value = None, 0
        self._enable()

    def _add_layers(self, source: Image, outcome: Outcome) -> None:
        geometry = {name: getattr(source, name) for name in _GEOMETRY}
        if outcome.uncertainty is not None:
            self._viewer.add_image(
                outcome.uncertainty,
                name=f"{source.name} uncertainty",
                colormap="inferno",
                contrast_limits=(0, np.nanmax(outcome.uncertainty) or 1),
                visible=False,
                **geometry,
            )
        self._viewer.add_image(
            outcome.denoised,
            name=f"{source.name} denoised",
            colormap=source.colormap,
            contrast_limits=source.contrast_limits,
            gamma=source.gamma,
            blending=source.blending,
            **geometry,
        )
        self._say(
            "Done." if outcome.uncertainty is not None else "Done. This model gives no uncertainty."
        )

    def _save_model(self) -> None:
        name = widgets.show_file_dialog("w", "Save the model", "model.safetensors", _MODEL_FILES)
        if name and self.model is not None:
            try:
                self.model.save(name)
                self._say(f"Saved {name}")
            except OSError as error:
                self._say(error)

    def _load_model(self) -> None:
        if name := widgets.show_file_dialog("r", "Load a model", filter=_MODEL_FILES):
            try:
                self._keep(api.load(name))
                self.reuse.value = True
                self._say(f"Loaded {name}")
            except InputError as error:
                self._say(error)


def _axes_of(layer: Image) -> str:
    """With no labels to go by, napari's own view: the last two axes are the image."""
    return (
        lazy.axes_from_names(layer.axis_labels) or "YX".rjust(layer.ndim, "Q")
    ) + "S" * layer.rgb
