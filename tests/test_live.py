"""Videos as recorders write them, live sources, and tracking."""

import itertools
import json
import signal
import subprocess
import sys
import threading
import time
from contextlib import closing
from fractions import Fraction
from types import SimpleNamespace

import av
import cv2
import numpy as np
import pytest
from commands import cli, refusal
from conveyor import CLASSES, conveyor
from PIL import Image
from streams import streaming
from test_released_formats import RELEASED

import netwright

MODEL, PIXELS = RELEASED / "format-1", np.full((96, 192, 3), 120, np.uint8)


def write_clip(path, milliseconds, codec="h264"):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 10, {"bf": "0"})
        stream.cctx.width, stream.cctx.height, stream.cctx.time_base = 128, 80, Fraction(1, 1000)
        stream.cctx.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        for each in milliseconds:
            frame = av.VideoFrame.from_image(Image.new("RGB", (128, 80), (each // 16, 90, 90)))
            frame.pts, frame.time_base = each, Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


@pytest.mark.parametrize("suffix", ["ts", "m2ts", "flv", "3gp", "h264", "mjpeg"])
def test_recorders_containers(tmp_path, suffix):
    write_clip(clip := tmp_path / f"clip.{suffix}", range(0, 1000, 100), "mjpeg" if suffix == "mjpeg" else "h264")
    times = [json.loads(each)["seconds"] for each in cli("predict", MODEL, clip, "--json").stdout.splitlines()]
    assert len(times) == 10 and times == sorted(set(times))


def test_a_saved_video_keeps_its_frames_times(tmp_path):
    write_clip(tmp_path / "clip.mp4", times := [0, 100, 200, 300, 2000, 2100, 2200, 4000])
    cli("predict", MODEL, tmp_path / "clip.mp4", "--out", tmp_path / "out")
    assert [round(1000 * each.info["seconds"]) for each in netwright.frames(tmp_path / "out/clip.mp4")] == times


@pytest.mark.parametrize("kind", ["mjpeg", "rtsp"])
def test_a_stream_gives_its_newest_frame_and_is_taken_up_again(kind):
    warnings, threads = [], threading.active_count()
    with streaming(kind, PIXELS, 100) as (address, port):
        frames = netwright.frames(address, warn=warnings.append)
        numbers = [next(frames).info["frame"]]
        while len(numbers) < 2 or numbers[-1] - numbers[-2] < 5:  # a queue would give every one
            time.sleep(0.2)
            numbers.append(next(frames).info["frame"])
            assert len(numbers) < 50
    with streaming(kind, PIXELS + 100, 100, port), closing(frames):
        assert any(each.getpixel((50, 50))[0] > 200 for each in itertools.islice(frames, 3))
    assert "is lost" in warnings[0]
    assert threading.active_count() == threads


def test_a_live_frame_s_result_comes_before_the_next_frame_is_asked_for():
    asked = []

    def camera(marked):
        for _ in range(6):
            time.sleep(0 if marked else 0.03)
            image = Image.fromarray(PIXELS)
            image.info |= {"captured": 0} if marked else {}
            asked.append(marked)
            yield image

    model = netwright.load(MODEL, threads=2)
    assert [len(asked) for marked in (True, False) for _ in model.stream(camera(marked))] == list(range(1, 13))


def test_a_camera_by_its_number(monkeypatch):
    blue = np.full((48, 64, 3), (255, 0, 0), np.uint8)

    def capture(number):
        return SimpleNamespace(read=lambda: time.sleep(0.01) or (True, blue if number else None), release=lambda: None)

    monkeypatch.setattr(cv2, "VideoCapture", capture)
    with closing(netwright.frames(1)) as frames:
        assert next(frames).getpixel((0, 0)) == (0, 0, 255)
    assert "no such camera" in refusal("predict", MODEL, "0")


def test_a_stream_that_cannot_be_opened_is_refused_without_its_password():
    with streaming("rtsp", PIXELS) as (address, _):
        address = address.replace("//", "//me:secret@")
    assert "secret" not in (message := refusal("predict", MODEL, address)) and "refused" in message
    assert "only input" in refusal("predict", MODEL, address, address)


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGTERM")
def test_a_stopped_stream_s_files_are_whole(tmp_path):
    with streaming("mjpeg", PIXELS) as (address, _):
        given = address.replace("//", "//me:secret@"), "--json", "--csv", tmp_path / "n.csv", "--out", tmp_path
        with subprocess.Popen([sys.executable, "-m", "netwright", "predict", MODEL, *given], stdout=-1) as process:
            lines = [process.stdout.readline() for _ in range(5)]
            process.send_signal(signal.SIGTERM)
            lines += process.stdout.readlines()
    assert (process.returncode, json.loads(lines[0])["image"]) == (130, address)
    rows, frames = (tmp_path / "n.csv").read_text().splitlines()[1:], list(netwright.frames(tmp_path / "live.mp4"))
    assert len(rows) == len(frames) == len(lines)


@pytest.mark.parametrize(("seed", "speed"), [(0, 2), (1, 4), (2, 8)])
def test_tracks_outlast_an_occlusion_and_are_counted_once(seed, speed):
    """On true boxes that jitter, of which a tenth are missed, among false ones."""
    rng, model, ids, labels = np.random.default_rng(seed), netwright.load(MODEL), {}, {}
    tracker = netwright.Tracker(model, (162, 192, 162, 0), min_score=0.5)
    for _, rows in conveyor(24, seed, speed):
        rows = rows[rng.random(len(rows)) > 0.1]
        false = np.tile(rng.uniform(0, 180, (int(rng.random() < 0.05), 2)), 2) + np.array([0, 0, 9, 9])
        boxes = np.concatenate([rows[:, :4] + rng.normal(0, 0.7, (len(rows), 4)), false]).astype(np.float32)
        indices = np.pad(rows[:, 4], (0, len(false))).astype(int)
        found = tracker.update(netwright.Detections(boxes, np.full(len(boxes), 0.9), indices, CLASSES, CLASSES))
        for part, label, track in zip(rows[:, 5], found.labels, found.track_ids.tolist(), strict=False):
            ids.setdefault(part, []).append(track)
            labels[part] = label
    truth = {name: list(labels.values()).count(name) for name in CLASSES}
    assert (tracker.distinct, tracker.crossings) == (truth, {"to_left": {}, "to_right": truth})
    assert all(max(map(each.count, each)) > 0.9 * len(each) for each in ids.values())


def test_predict_tracks_each_video_apart(run, shelves, tmp_path):
    from test_deployment import write_video

    for name in "ab":
        write_video(tmp_path / f"{name}.mkv", [Image.open(shelves / "test/shelf_00003.jpg")] * 4)
    given = "--track", "--line", "0,50,200,50", "--json", "--out", tmp_path / "out"
    lines = list(map(json.loads, cli("predict", run.path, tmp_path, *given).stdout.splitlines()))
    count = lines[0]["count"]
    assert count and all([each["track_id"] for each in line["detections"]] == [*range(1, count + 1)] for line in lines)
    assert [sum(line["distinct"].values()) for line in lines] == [0, 0, count, count] * 2
    assert lines[-1]["crossings"] == {"to_left": {}, "to_right": {}}
    assert "two different points" in refusal("predict", run.path, tmp_path / "a.mkv", "--track", "--line", "1,2")
