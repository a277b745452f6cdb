"""Which images are held out."""

import numpy as np
import pytest
from PIL import Image
from writers import notes, random_set, save, write_patterns, write_voc

from netwright.data.reading import read_dataset


def write_footage(root, place, clips=12, frames=10):
    """Synthetic clips that pan slowly over a scene each. `place` gives a frame's folder, from its number."""
    rng = np.random.default_rng(0)
    for clip in range(clips):
        scene = np.asarray(Image.fromarray(rng.integers(256, size=(4, 6, 3), dtype=np.uint8)).resize((96, 64)))
        for frame in range(frames):
            noisy = scene[:, frame // 2 : frame // 2 + 80] + rng.normal(0, 3, (64, 80, 3))
            name = f"{place(frame)}/{clip * frames + frame}"
            save(root / f"images/{name}.png", noisy.clip(0, 255).astype(np.uint8))
            save(root / f"labels/{name}.txt", "0 0.5 0.5 0.2 0.2")
    save(root / "classes.txt", "thing")


def test_frames_of_one_clip_stay_on_one_side(tmp_path):
    write_footage(tmp_path, lambda _: "all")
    train, val = ({int(s.path.stem) // 10 for s in each} for each in read_dataset(tmp_path).splits.values())
    assert len(val) in (2, 3)
    assert train.isdisjoint(val)


def test_the_user_s_own_splits_are_kept_but_shared_footage_is_pointed_out(tmp_path):
    write_footage(tmp_path / "mixed", lambda frame: "train" if frame % 5 else "val")
    (note,) = notes(tmp_path / "mixed", "near-duplicate")
    assert "val images" in note.message
    assert len(read_dataset(tmp_path / "mixed").split("val")) == 24
    write_voc(tmp_path / "distinct", random_set(counts=(("train", 30), ("val", 20))))
    assert not notes(tmp_path / "distinct", "near-duplicate")


@pytest.mark.parametrize(
    ("folders", "splits"),
    [
        (("train", "holdout"), {"holdout": "test"}),
        (("train", "Hold-Out"), {"Hold-Out": "test"}),
        (("train", "dev"), {"dev": "val"}),
        (("train", "eval"), {"eval": "val"}),
        (("train", "dev", "eval"), {"dev": "val", "eval": "test"}),
    ],
)
def test_held_out_folders_never_train(tmp_path, folders, splits):
    dataset = read_dataset(write_patterns(tmp_path, dict.fromkeys(folders, "abc"), 10))
    found = {(s.path.parent.parent.name, split) for split, samples in dataset.splits.items() for s in samples}
    assert {each for each in found if each[0] != "train"} == set(splits.items())
    assert dataset.classes == tuple("abc")
