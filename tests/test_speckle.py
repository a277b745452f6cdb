"""From objects to speckle sets, and from raw frames to a classifier."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from typer.testing import CliRunner

import netwright
from netwright.cli.main import app
from netwright.core.speckle import TRANSFORMS, Transform
from netwright.data.reading import read_dataset
from netwright.deploy.export import export_onnx
from netwright.nets.inputs import transformed
from netwright.nets.network import Builder
from netwright.runtime.session import open_session
from netwright.spaces.presets import PRESETS
from netwright.tasks.classify.task import ClassificationTask

NAMES = ["../up", "across"]


@pytest.fixture(scope="module")
def bars(tmp_path_factory):
    """Synthetic: upright and level bars."""
    rng, file = np.random.default_rng(0), tmp_path_factory.mktemp("bars") / "bars.npz"
    x, y = np.zeros((140, 16, 16), np.uint8), np.arange(140) % 2
    for image, label in zip(x, y, strict=True):
        (image.T if label else image)[2:14, 6:10] = rng.integers(150, 256, (12, 4))
    np.savez(
        file,
        x_train=x[:80],
        y_train=y[:80],
        x_val=x[80:110],
        y_val=y[80:110],
        x_test=x[110:],
        y_test=y[110:],
        class_names=NAMES,
    )
    return file


def test_the_command_keeps_splits_and_records_the_geometry(bars, tmp_path):
    words = ["speckle", bars, "--setup", "4", "--out", tmp_path / "set", "--wavelength", "532nm", "--wall-gap", "5 cm"]
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert "140 of 140" in result.stderr
    geometry = json.loads((tmp_path / "set/speckle.json").read_text())["geometry"]
    assert (geometry["wavelength"], geometry["wall_gap"]) == pytest.approx((532e-9, 0.05))
    found = netwright.inspect(tmp_path / "set")
    assert {name: split["images"] for name, split in found["splits"].items()} == {"train": 80, "val": 30, "test": 30}
    assert (found["task"], found["classes"], found["notes"]) == ("classify", ["%2E.%2Fup", "across"], [])
    assert [each.name for each in tmp_path.iterdir()] == ["set"]
    assert Image.open(tmp_path / "set/preview.png").size == (260, 260)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"setup": 5}, "--setup"),
        ({"wavelength": "633"}, "not a positive length"),
        ({"wall_gap": "1m"}, "--setup 4"),
        ({"frame": 31}, "--frame"),
        ({"object_pitch": "1cm"}, "would alias"),
    ],
)
def test_bad_options_leave_nothing(bars, tmp_path, options, cause):
    with pytest.raises(netwright.InputError, match=cause):
        netwright.speckle(bars, out=tmp_path / "set", **{"setup": 1} | options)
    assert not list(tmp_path.iterdir())


def test_an_interrupted_simulation_leaves_nothing(bars, tmp_path):
    def interrupt(done, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        netwright.speckle(bars, setup=1, out=tmp_path / "set", progress=interrupt)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("size", [(40, 32), (33, 35)])
def test_transforms_equal_numpys(size):
    frames = np.random.default_rng(0).exponential(size=(1, *size)).cumsum(2)
    frames = (frames[..., 2:] - frames[..., :-2] + np.roll(frames, 1, 1)[..., 2:] % 3).astype(np.float32)
    power = np.abs(np.fft.fft2(frames[0] / frames.mean() - 1)) ** 2
    lags, places = np.fft.ifft2(power).real, np.arange(-4, 4)
    lags = lags[np.ix_(2 * places, 2 * places)] / lags[0, 0]
    found = transformed(torch.from_numpy(7 * frames), Transform(kind="autocovariance", window=8, step=2))[0]
    np.testing.assert_allclose(found, np.sign(lags) * np.log1p(np.abs(lags) / 0.02), atol=1e-3)
    down, across = (np.maximum(1 - np.abs(8 * np.fft.fftfreq(side) - places[:, None]), 0) for side in power.shape)
    bins = down @ power @ across.T
    found = transformed(torch.from_numpy(7 * frames), Transform(kind="spectrum", window=8))[0]
    np.testing.assert_allclose(
        found[1:, 1:].diff(dim=0), np.diff(np.log(bins / bins.mean() + 0.01)[1:, 1:] / 2, axis=0), atol=0.01
    )


@pytest.mark.parametrize("kind", TRANSFORMS)
def test_the_transform_is_in_the_graph_and_ignores_brightness(kind):
    architecture = PRESETS["simplenet"].replace(size=(48, 41), transform=Transform(kind=kind, step=2, window=16))
    graph = ClassificationTask.build_graph(Builder(3).build(architecture), 3)
    frames = np.random.default_rng(0).integers(120, size=(2, 41, 48, 3), dtype=np.uint8)
    session = open_session(export_onnx(graph, architecture.size, ["scores"]), 1)
    for brightness in (1, 2):
        found = session.run(None, {"images": brightness * frames})[0]
        np.testing.assert_allclose(found, graph(torch.from_numpy(frames))[0].detach(), atol=1e-5)


def test_recorded_sixteen_bit_frames_from_a_changing_wall(bars, tmp_path):
    netwright.speckle(bars, setup=3, out=tmp_path / "set", frame=64, bits=12)
    (tmp_path / "set/speckle.json").unlink()
    with pytest.raises(netwright.InputError, match="cannot be flipped"):
        netwright.search(tmp_path / "set", speckle=True, flips="both", out=tmp_path / "run")
    run = netwright.search(tmp_path / "set", speckle=True, budget=14, out=tmp_path / "run")
    model = netwright.load(run.path)
    assert {trial.architecture.transform.kind for trial in run.trials} == set(TRANSFORMS)
    assert netwright.evaluate(model, tmp_path / "set")["accuracy"] > 0.9
    frame = np.asarray(Image.open(next((tmp_path / "set/test/across").iterdir())))
    assert model.predict(np.pad(frame, 9)).score == pytest.approx(model.predict(frame).score)
    with pytest.raises(netwright.InputError, match="smaller than the model's"):
        model.predict(frame[:20])


def test_simplenet_on_a_fixed_wall(bars, tmp_path):
    netwright.speckle(bars, setup=1, out=tmp_path / "set", frame=64)
    run = netwright.train(tmp_path / "set", arch="simplenet", budget=14, out=tmp_path / "run")
    assert netwright.load(run.path).card.architecture.transform.kind == "mean"
    assert run.recommended.score > 0.9


def test_poses_hold_out_whole_bodies(tmp_path):
    dataset = read_dataset(netwright.poses(out=tmp_path / "poses", bodies=6, each=2))
    bodies = [{sample.path.stem.split("_")[0] for sample in samples} for samples in dataset.splits.values()]
    assert (len(dataset.classes), list(map(len, bodies)), len(set.union(*bodies))) == (10, [4, 1, 1], 6)
