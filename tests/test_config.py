"""Settings from TOML files and the command line, and paired folders."""

import numpy as np
import pytest
import tifffile

import csu_fast


@pytest.fixture
def folder(tmp_path, scene):
    for name, image in zip(("noisy", "clean"), scene, strict=True):
        (tmp_path / name / "sub").mkdir(parents=True)
        for file, part in ("a.tif", image[:64, :64]), ("sub/b.tif", image[64:112, :80]):
            tifffile.imwrite(tmp_path / name / file, part)
    return tmp_path


def train(cli, folder, *options):
    return cli("train", folder / "noisy", "-o", folder / "model.safetensors", *options)


def test_options_override_the_file_which_overrides_its_preset(cli, folder):
    text = 'preset = "paper-grey"\nmethod = "supervised"\ntargets = "clean"\nseconds = 99\n'
    text += "patch = 64\n[network_options]\ndepth = 3\n"
    (folder / "run.toml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    options = "--steps", 4, "--set", "patch=32", "--set", "uncertainty_loss=none"
    assert train(cli, folder, "--config", folder / "run.toml", *options).exit_code == 0
    model = csu_fast.load(folder / "model.safetensors")
    expected = {
        "network": "dncnn",
        "method": "supervised",
        "steps": 4,
        "seconds": None,
        "patch": 32,
    }
    assert expected.items() <= model.config.items()
    assert (model.networks["grey"].halo, model.networks["grey"].uncertainty) == (3, False)
    same = csu_fast.train(
        folder / "noisy", config=folder / "run.toml", steps=4, patch=32, uncertainty_loss="none"
    )
    assert same.config == model.config


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "learning_rat = 0.1",
            "run.toml: unknown setting: learning_rat (did you mean learning_rate?)",
        ),
        ("[training]\nsteps = 3", "unknown setting: training"),
        ('steps = "many"', "steps must be of type int"),
        ("bayer = 1", "bayer must be of type bool"),
        ("steps = ", "run.toml: cannot be read"),
        ('preset = "fast"', "preset must be"),
        ("network_options = {deep = 3}", "unknown option of unet: deep"),
        ("network_options = {widths = 3}", "network_options"),
        ('add_noise = "gauss:25"', "add_noise: 'gauss:25'"),
        ("batch = 0", "batch must be positive"),
        ('network = "b2ub-unet"\nmethod = "nbr"\npatch = 32', "patch must be a multiple of 64"),
        ('method = "supervised"', "needs either targets or add_noise"),
        ('targets = "clean"', "targets are for the methods"),
        ('method = "n2n"\ntargets = "nowhere"', "nowhere: does not exist"),
    ],
)
def test_a_bad_config_is_named_before_training(cli, folder, text, message):
    (folder / "run.toml").write_text(text)
    result = train(cli, folder, "--config", folder / "run.toml")
    assert result.exit_code == 2
    assert message in result.stderr
    assert "Training" not in result.stderr


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.unlink(), "b.tif: has no files of its name"),
        (lambda path: tifffile.imwrite(path, np.ones((48, 81))), "b.tif: does not have the shape"),
        (lambda path: path.with_suffix(".tiff").write_bytes(path.read_bytes()), "has 2 files"),
    ],
)
def test_mismatched_pairs_are_named_before_training(cli, folder, spoil, message):
    spoil(folder / "clean" / "sub" / "b.tif")
    result = train(cli, folder, "--method", "supervised", "--targets", folder / "clean")
    assert result.exit_code == 2
    assert message in result.stderr
    with pytest.raises(csu_fast.InputError, match=message):
        csu_fast.train(folder / "noisy", method="n2n", targets=folder / "clean")


def test_a_saved_model_can_teach(cli, folder, model_file):
    assert train(cli, folder, "--teacher", model_file, "--steps", 3).exit_code == 0
    assert csu_fast.load(folder / "model.safetensors").config["steps"] == 3


def test_slips_between_the_two_interfaces_say_what_to_do(cli, folder, scene):
    for name, advice in ("time", "seconds"), ("model", "load"), ("uncertainty", "Model"):
        with pytest.raises(ValueError, match=f"{name} is no setting: .*{advice}"):
            csu_fast.denoise(scene[0], **{name: 1})
    with pytest.raises(csu_fast.InputError, match="nowhere: does not exist"):
        csu_fast.train(folder / "nowhere")
    result = cli("denoise", folder / "noisy" / "a.tif", "-o", folder / "result.tif")
    assert result.exit_code == 2
    assert "give a folder" in result.stderr
