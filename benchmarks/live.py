"""A live stream, the server and tracking.

python benchmarks/live.py stream MODEL IMAGE --kind rtsp --minutes 10
python benchmarks/live.py serve MODEL FOLDER      # needs wrk
python benchmarks/live.py track --out DIR
"""

import argparse
import multiprocessing
import re
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

import netwright
from netwright.runtime.video import Recorder

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import conveyor
import streams


def _camera(kind, image, port):
    with streams.streaming(kind, np.asarray(Image.open(image).convert("RGB").resize((640, 480))), 30, port):
        time.sleep(1e6)


def _resident_megabytes():
    return int(re.search(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def stream(args):
    """At 30 frames a second, from another process that is killed half way and started again."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def started():
        (camera := multiprocessing.Process(target=_camera, args=(args.kind, args.path, port), daemon=True)).start()
        return camera

    model, camera, latest = netwright.load(args.model), started(), [None]
    time.sleep(3)
    address = f"{'rtsp' if args.kind == 'rtsp' else 'http'}://127.0.0.1:{port}/camera"
    frames = (latest.__setitem__(0, each) or each for each in netwright.frames(address, warn=print))
    rows, start, killed = [], time.monotonic(), None
    for _ in model.stream(frames):
        rows.append((now := time.monotonic() - start, streams.age(latest[0]), _resident_megabytes()))
        if not killed and now > 30 * args.minutes:
            camera.kill()
            camera.join()
            camera, killed = started(), now
        if now > 60 * args.minutes:
            break
    times, ages, memory = np.array(rows).T
    print(f"{len(rows) / times[-1]:.1f} results a second; after the restart, none for {np.diff(times).max():.1f} s")
    print(
        "ms from capture to result: median {:.0f}, 99th percentile {:.0f}".format(
            *1000 * np.quantile(ages, [0.5, 0.99])
        )
    )
    print(f"{(ages <= 1 / 30).mean():.1%} within one frame")
    print("MB in each fifth of the time:", *(round(np.median(each)) for each in np.array_split(memory, 5)))


def serve(args):
    """32 clients send a folder's images in turn, from the same machine."""
    files = sorted(args.path.resolve().iterdir())
    model, start = netwright.load(args.model), time.perf_counter()
    count = sum(1 for found in model.stream(files * -(-3000 // len(files))) if found.to_dict())
    folder_rate = count / (time.perf_counter() - start)
    script = f"""
    local requests, turn = {{}}, 0
    function init()
      for _, name in ipairs({{{", ".join(f"[==[{each}]==]" for each in files)}}}) do
        local file = io.open(name, "rb")
        requests[#requests + 1] = wrk.format("POST", "/predict", nil, file:read("*a"))
        file:close()
      end
    end
    function request() turn = turn % #requests + 1 return requests[turn] end
    """
    command = [sys.executable, "-m", "netwright", "serve", args.model, "--port", "0"]
    with (
        subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server,
        tempfile.TemporaryDirectory() as folder,
    ):
        address = re.search(r"http://[\d.]+:\d+", server.stderr.readline())[0]
        Path(folder, "post.lua").write_text(script)
        report = subprocess.check_output(
            ["wrk", "-t1", "-c32", "-d20s", "-s", f"{folder}/post.lua", address], text=True
        )
        server.terminate()
    rate = float(re.search(r"Requests/sec:\s*(\S+)", report)[1])
    print(f"{report}{rate:.0f} images a second, {rate / folder_rate:.0%} of the {folder_rate:.0f} from the folder")


def track(args):
    """A detector is trained on other runs of the synthetic conveyor, and counts the parts in videos of it."""
    data = args.out / "data"
    if not data.exists():
        data.mkdir(parents=True)
        (data / "classes.txt").write_text("\n".join(conveyor.CLASSES))
        for i, (image, rows) in enumerate(conveyor.conveyor(300, 99, 29)):
            image.save(data / f"{i}.jpg", quality=90)
            corners = rows[:, :4] / np.tile(conveyor.SIZE, 2)
            table = np.c_[rows[:, 4], (corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]]
            np.savetxt(data / f"{i}.txt", table, "%g")
        netwright.search(data, budget=60, teacher="none", out=args.out / "run")
    for seed, speed in ((10, 2), (11, 5), (12, 12)):
        recorder = Recorder(video := args.out / f"{seed}.mp4")
        for i, (image, _) in enumerate(conveyor.conveyor(100, seed, speed)):
            recorder.add(image, i / 30)
        recorder.close()
        tracker, start = netwright.Tracker(netwright.load(args.out / "run"), (162, 192, 162, 0)), time.perf_counter()
        *_, last = tracker.stream(netwright.frames(video))
        rate = i / (time.perf_counter() - start)
        print(f"100 parts at {speed} pixels a frame: {last.tracked.describe()}; {rate:.0f} frames/s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=("stream", "serve", "track"))
    for name in ("model", "path"):
        parser.add_argument(name, type=Path, nargs="?")
    parser.add_argument("--kind", choices=("rtsp", "mjpeg"), default="rtsp")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--out", type=Path)
    arguments = parser.parse_args()
    {"stream": stream, "serve": serve, "track": track}[arguments.what](arguments)
