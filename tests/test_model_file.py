import json

import numpy as np
import pytest
import safetensors.torch
import torch

import csu_fast


def test_a_saved_model_is_the_same_model(model, model_file, scene):
    loaded = csu_fast.load(model_file, "cpu")
    assert (loaded.config, loaded.noise) == (model.config, model.noise)
    np.testing.assert_array_equal(loaded.predict(scene[0]), model.predict(scene[0]))


def rewritten(source, target, change):
    with safetensors.safe_open(source, "pt") as file:
        header = json.loads(file.metadata()["csu_fast"])
    tensors = safetensors.torch.load(source.read_bytes())
    change(header, tensors)
    safetensors.torch.save_file(tensors, target, {"csu_fast": json.dumps(header)})
    return target


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda header, _: header.update(format_version=99, written_by="9.0"),
            "needs csu_fast 9.0",
        ),
        (lambda header, _: header.update(kind="checkpoint"), "is a checkpoint"),
        (lambda _, tensors: tensors.popitem(), "Missing key"),
        (lambda _, tensors: next(iter(tensors.values())).fill_(torch.nan), "not finite"),
    ],
)
def test_a_wrong_archive_is_named_with_the_cause(model_file, tmp_path, change, message):
    with pytest.raises(csu_fast.InputError, match=f"(?s)odd.safetensors.*{message}"):
        csu_fast.load(rewritten(model_file, tmp_path / "odd.safetensors", change))


def test_other_files_are_refused(model_file, tmp_path):
    (tmp_path / "cut").write_bytes(model_file.read_bytes()[:-100])
    torch.save({"weight": torch.ones(1)}, tmp_path / "pickled")
    safetensors.torch.save_file({"weight": torch.ones(1)}, tmp_path / "foreign")
    for name in "cut", "pickled", "foreign", "absent":
        with pytest.raises(csu_fast.InputError, match=name):
            csu_fast.load(tmp_path / name)
    (tmp_path / "notes").write_text("some words about a model")
    with pytest.raises(csu_fast.InputError, match="notes: cannot be read as a model"):
        csu_fast.load(tmp_path / "notes")


def test_info_takes_a_folder_and_a_model_of_any_name(cli, model, scene, tmp_path):
    model.save(tmp_path / "mine")
    np.save(tmp_path / "a.npy", np.stack([scene[0]] * 2))
    (tmp_path / "b.tif").write_text("no image")
    result = cli("info", tmp_path, tmp_path / "mine", "--axes", "CYX")
    assert result.exit_code == 1
    assert "b.tif" in result.stderr
    for line in "a.npy: axes CYX", "mine: a csu_fast model", "method: csu", "steps: ":
        assert line in result.stdout
    assert "footprint" not in result.stdout
