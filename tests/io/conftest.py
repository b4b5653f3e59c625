import pytest


@pytest.fixture(params=["planes", "bands"])
def either_size(request, monkeypatch):
    """Runs the test again with small planes taken for large ones."""
    if request.param == "bands":
        monkeypatch.setattr("csu_fast.io.series.BAND_VALUES", 150)
        monkeypatch.setattr("csu_fast.io.pyramid.BAND_VALUES", 150)
