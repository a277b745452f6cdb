"""EM-Merger's time for synthetic crowds: 20 noisy boxes around each of many touching objects.

python benchmarks/merger.py
"""

import io
import math
import statistics
import time
import warnings

import torch
import torchvision

from netwright import em_merge
from netwright.deploy.export import OPSET
from netwright.runtime.session import open_session


def crowd(objects):
    columns, place = math.ceil(objects**0.5), torch.arange(objects)
    pitch = torch.tensor([40.0, 60])
    corners = torch.stack([place % columns, place // columns], 1) * pitch
    truth = torch.cat([corners, corners + pitch * (0.7 + 0.3 * torch.rand(objects, 2))], 1)
    boxes = truth.repeat(20, 1) + 0.05 * pitch.repeat(2) * torch.randn(20 * objects, 4)
    return boxes, 0.1 + 0.9 * torch.rand(len(boxes))


class Merger(torch.nn.Module):
    def forward(self, boxes, scores):
        return em_merge(boxes, scores, cap=100_000)


def exported():
    stream, names = io.BytesIO(), ["boxes", "scores"]
    options = {"input_names": names, "dynamic_axes": {name: {0: "n"} for name in names}}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(Merger(), crowd(2), stream, dynamo=False, opset_version=OPSET, **options)
    return stream.getvalue()


def main():
    torch.manual_seed(0)
    session, crowds = open_session(exported(), torch.get_num_threads()), {n: crowd(n) for n in (150, 1500)}
    methods = {
        "ONNX Runtime, as in model.onnx": (
            9,
            lambda b, s: session.run(None, {"boxes": b.numpy(), "scores": s.numpy()})[0],
        ),
        "torch": (9, lambda b, s: em_merge(b, s)[0]),
        "torchvision's NMS": (3, lambda b, s: torchvision.ops.nms(b, s, 0.5)),
    }
    for name, (turns, method) in methods.items():
        times = {objects: [] for objects in crowds}
        for _ in range(turns):  # in turns, so that drift in the machine hits both sizes alike
            for objects, inputs in crowds.items():
                for _ in range(6000 // objects):
                    start = time.perf_counter()
                    method(*inputs)
                    times[objects].append(1000 * (time.perf_counter() - start))
        small, large = map(statistics.median, times.values())
        counts = [len(method(*inputs)) for inputs in crowds.values()]
        print(f"{name}: {small:.2f} ms and {large:.1f} ms, {large / small:.1f} times; objects found: {counts}")
    start = time.perf_counter()
    count = len(em_merge(*crowds[150], start="agglomerative")[0])
    print(f"torch, agglomerative start: {1000 * (time.perf_counter() - start):.0f} ms; objects found: {count}")


if __name__ == "__main__":
    main()
