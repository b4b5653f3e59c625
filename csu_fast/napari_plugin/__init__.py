"""The napari plugin. napari finds it through napari.yaml, and imports the widget when it opens."""
