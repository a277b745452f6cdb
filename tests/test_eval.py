"""`eval` reads data as the run did, scores only what is held out, and says what it left out."""

import shutil

import pytest
from writers import write_patterns, write_tiny_classifier

import netwright


@pytest.fixture(scope="module")
def grouped(tmp_path_factory):
    """No splits, classes one level above the images' folders, and a validation split made by `group_by`."""
    root, names = tmp_path_factory.mktemp("grouped"), [f"{a}/{b}" for a in ("cat", "dog") for b in ("big", "small")]
    data = write_patterns(root / "data", {".": names}, 25)
    options = {"class_depth": 1, "group_by": r"(\d)\.png", "pretrained": False, "flips": "none"}
    return data, netwright.train(
        data, arch=write_tiny_classifier(root / "a.json"), budget=12, out=root / "run", **options
    )


def test_the_run_s_own_split_and_classes_are_used_without_its_options(grouped, tmp_path):
    data, run = grouped
    model = shutil.copytree(run.recommended.path, tmp_path / "model")
    scores = netwright.evaluate(model, data)
    assert (scores["split"], scores["images"]) == ("val", netwright.load(model).card.validation_images)
    assert (scores["accuracy"], set(scores["confusion"])) == (run.recommended.score, {"cat", "dog"})
    assert scores["trained_on"] == 0
    assert netwright.evaluate(model, data, split="all")["trained_on"] == 100 - scores["images"]


def test_a_held_out_folder_is_scored_whole_whatever_the_case_of_its_classes(grouped, tmp_path):
    scores = netwright.evaluate(grouped[1].path, write_patterns(tmp_path, {"test": ("CAT", "Dog")}, 10) / "test")
    assert (scores["images"], set(scores["confusion"])) == (20, {"cat", "dog"})


def test_training_images_in_a_test_split_are_left_out(grouped, tmp_path):
    data, run = grouped
    shutil.copytree(data, tmp_path / "test")
    scores, held = netwright.evaluate(run.path, tmp_path), netwright.load(run.path).card.validation_images
    assert (scores["images"], scores["left_out"]) == (held, 100 - held)


def test_misspelt_keywords_are_refused(grouped):
    data, run = grouped
    for call in (lambda **odd: netwright.evaluate(run.path, data, **odd), lambda **odd: netwright.inspect(data, **odd)):
        with pytest.raises(TypeError, match="group_bye"):
            call(group_bye="x")


def test_classes_that_validation_lacks_are_named(tmp_path):
    data = write_patterns(tmp_path / "data", {"train": ("ant", "bee", "rare"), "val": ("ant", "bee")}, 10)
    options = {"arch": write_tiny_classifier(tmp_path / "a.json"), "pretrained": False}
    run = netwright.train(data, budget=11, out=tmp_path / "run", **options)
    assert "no validation example of 1 of its 3 classes" in (run.path / "report.html").read_text()
    assert netwright.evaluate(run.path, data)["unscored_classes"] == ["rare"]
