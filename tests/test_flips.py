"""Flips are decided class by class, and only on evidence."""

import numpy as np
from writers import write_patterns, write_tiny_classifier

import netwright
from netwright.data.augment import Flips
from netwright.tasks.mirroring import Response, lucky, safe_flips


def test_classes_that_mirror_into_each_other_are_not_flipped(tmp_path):
    halves = (np.random.default_rng(0).permutation(254)[:14, None] + 1 >> np.arange(8) & 1).reshape(-1, 4, 2)
    patterns = {f"symmetric {i}": np.hstack([half, half[:, ::-1]]) for i, half in enumerate(halves)}
    patterns |= {"left": np.tile([1, 1, 0, 0], (4, 1)), "right": np.tile([0, 0, 1, 1], (4, 1))}
    data, said = write_patterns(tmp_path / "data", dict.fromkeys(("train", "val"), patterns), 8, patterns), []
    options = {"arch": write_tiny_classifier(tmp_path / "a.json"), "pretrained": False, "progress": said.append}
    run = netwright.train(data, budget=40, out=tmp_path / "run", **options)
    recalls = netwright.evaluate(run.path, data)["class_recall"]
    assert (recalls["left"], recalls["right"]) == (1, 1)
    assert any("using horizontal flips" in (each.message or "") for each in said)


def test_a_model_at_chance_decides_nothing():
    rng, labels = np.random.default_rng(0), np.arange(200) % 10

    def guess(_: Flips):
        scores = rng.dirichlet(np.ones(10), len(labels))
        return Response((scores.argmax(1) == labels).mean(), lucky(0.1, len(labels)), labels, scores)

    assert all(safe_flips(guess, range(10), 0.8) is None for _ in range(20))
