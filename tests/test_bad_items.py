"""One bad item costs that item, and is never passed over in silence."""

import shutil

import av
import numpy as np
import pytest
from commands import cli
from PIL import Image
from test_released_formats import RELEASED

import netwright

MODEL = RELEASED / "format-1"


def write_clip(path, codec="h264"):
    """Returns each of its 30 packets' place and size."""
    with av.open(str(path), "w", options={"movflags": "faststart"} if path.suffix == ".mp4" else {}) as container:
        stream = container.add_stream(codec, 10, {"g": "5", "bf": "0"})
        stream.codec_context.width, stream.codec_context.height = 64, 48
        frames = np.random.default_rng(0).integers(256, size=(30, 48, 64, 3), dtype=np.uint8)
        for frame in [*map(av.VideoFrame.from_ndarray, frames), None]:
            container.mux(stream.encode(frame))
    with av.open(str(path)) as container:
        return [(packet.pos, packet.size) for packet in container.demux() if packet.size]


def test_an_animation_in_a_folder_costs_one_row(tmp_path):
    for name in "ac":
        shutil.copy(RELEASED / "synthetic-shelf.png", tmp_path / f"{name}.png")
    Image.new("L", (8, 8)).save(tmp_path / "b.gif", append_images=[Image.new("L", (8, 8), 200)], save_all=True)
    assert "b.gif" in cli("predict", MODEL, tmp_path, "--csv", tmp_path / "n.csv").stderr
    assert len((tmp_path / "n.csv").read_text().splitlines()) == 1 + 2


def test_a_damaged_frame_costs_few_rows(tmp_path):
    start, size = write_clip(clip := tmp_path / "clip.mp4")[12]
    content = clip.read_bytes()
    clip.write_bytes(content[:start] + np.random.default_rng(0).bytes(size) + content[start + size :])
    assert "damaged frame" in cli("predict", MODEL, clip, "--csv", tmp_path / "n.csv").stderr
    assert 1 + 25 <= len((tmp_path / "n.csv").read_text().splitlines()) < 1 + 30


@pytest.mark.parametrize(("suffix", "codec"), [("mp4", "h264"), ("mkv", "h264"), ("avi", "mpeg4")])
def test_a_truncated_video_gives_its_frames_and_fails(tmp_path, suffix, codec):
    cut = write_clip(clip := tmp_path / f"clip.{suffix}", codec)[15][0]
    assert len(list(netwright.frames(clip))) == 30
    clip.write_bytes(clip.read_bytes()[:cut])
    assert "cut short" in cli("predict", MODEL, clip, "--csv", tmp_path / "n.csv", code=2).stderr
    assert 1 + 10 <= len((tmp_path / "n.csv").read_text().splitlines()) <= 1 + 15
