"""`search --size` and `train --epochs`."""

import random

import pytest
from commands import cli, refusal
from writers import write_patterns

import netwright
from netwright.data.reading import read_dataset
from netwright.data.statistics import Statistics
from netwright.spaces.registry import SpaceOptions


@pytest.mark.parametrize("fixed", [False, True])
@pytest.mark.parametrize(("data", "tiles"), [("shelves", None), ("shelves", True), ("fields", None), (None, None)])
def test_no_proposal_passes_the_size(request, tmp_path, data, tiles, fixed):
    folder = request.getfixturevalue(data) if data else write_patterns(tmp_path, {"train": "ab", "val": "ab"}, 4)
    dataset, rng = read_dataset(folder), random.Random(0)
    options = SpaceOptions(size="88x56", fixed_size=fixed)
    space = options.make_space(dataset, Statistics.of(dataset.split("train")), 1e5, tiles)
    found = space.seeds()
    for stage in space.stages * 40:
        found += filter(None, [space.mutate(rng.choice(found), stage, rng), space.shrink(rng.choice(found), 0.5)])
    sizes = {each.size for each in found}
    assert sizes == {(88, 56)} if fixed else all(width <= 88 and height <= 56 for width, height in sizes)


def test_a_search_delivers_a_fixed_size(fields, tmp_path, hurried):
    given = "--size", "80x48", "--fixed-size", "--no-pretrained", "--no-int8", "--out", tmp_path / "run"
    cli("search", fields, "--budget", "16", *given)
    assert {netwright.load(each).card.input_size for each in netwright.open_run(tmp_path / "run").models} == {(80, 48)}
    assert "needs a --size" in refusal("search", fields, "--fixed-size")


def test_epochs_give_the_same_weights_for_the_same_seed(fields, tmp_path, real_clock):
    def trained(name, seed):
        given = "--size", "64", "--no-pretrained", "--seed", seed, "--out", tmp_path / name
        cli("train", fields, "--arch", "mobilenetv3", "--epochs", 2, *given)
        run = netwright.open_run(tmp_path / name)
        assert run.trials[0].events[-1].steps == 10  # of eight images, from forty
        return (run.recommended.path / "model.safetensors").read_bytes()

    assert trained("a", 1) == trained("b", 1) != trained("c", 2)
    assert "--budget" in refusal("train", fields, "--arch", "mobilenetv3", "--epochs", 2, "--budget", "1m")
    assert "2 epochs" in refusal("resume", tmp_path / "a", "--budget", "1m")
