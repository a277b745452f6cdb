"""Trains and exports the peer, an Ultralytics YOLO, offline. `compare.py` runs this in a process of its own."""

import argparse
import os
import shutil
import tempfile
from pathlib import Path

import yaml

CORES = len(os.sched_getaffinity(0))
# Ultralytics reads these on import. By default it probes the network, installs packages and uses one thread.
os.environ |= {
    "YOLO_OFFLINE": "1",
    "YOLO_AUTOINSTALL": "0",
    "YOLO_CONFIG_DIR": tempfile.mkdtemp(),
    "OMP_NUM_THREADS": str(CORES),
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}

RESNET18 = {
    "nc": 1,
    "backbone": [
        [-1, 1, "TorchVision", [512, "resnet18", None, True, 2, True]],
        [0, 1, "Index", [128, 6]],
        [0, 1, "Index", [256, 7]],
        [0, 1, "Index", [512, 8]],
    ],
    "head": [
        [-1, 1, "nn.Upsample", [None, 2, "nearest"]],
        [[-1, 2], 1, "Concat", [1]],
        [-1, 1, "C2f", [128]],
        [-1, 1, "nn.Upsample", [None, 2, "nearest"]],
        [[-1, 1], 1, "Concat", [1]],
        [-1, 1, "C2f", [64]],
        [[9, 6, 3], 1, "Detect", ["nc"]],
    ],
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a YOLO data.yaml; the results go beside it")
    parser.add_argument("model")
    for name in ("width", "height", "seed"):
        parser.add_argument(name, type=int)
    parser.add_argument("seconds", type=float)
    args = parser.parse_args()
    folder = args.data.parent.resolve()

    import timm
    import torch
    import ultralytics.data.utils
    from ultralytics import YOLO, settings

    settings.update(sync=False)
    ultralytics.data.utils.check_font = lambda *_: None

    def load_imagenet_weights(trainer):
        source = timm.create_model("resnet18.a1_in1k", pretrained=True)
        layers = ("conv1", "bn1", "act1", "maxpool", "layer1", "layer2", "layer3", "layer4")
        weights = torch.nn.Sequential(*(getattr(source, name) for name in layers)).state_dict()
        for network in (trainer.model, trainer.ema.ema):
            network.model[0].m.load_state_dict(weights)

    if args.model == "resnet18":
        (folder / "resnet18.yaml").write_text(yaml.safe_dump(RESNET18))
        model = YOLO(folder / "resnet18.yaml", task="detect")
        model.add_callback("on_train_start", load_imagenet_weights)
    else:
        model = YOLO(f"{args.model}.yaml")
    model.add_callback("on_train_start", lambda _: torch.set_num_threads(CORES))
    model.train(
        data=args.data,
        imgsz=max(args.width, args.height),
        time=args.seconds / 3600,
        batch=8,
        nbs=8,
        cache="ram",
        channels_last=True,
        warmup_epochs=1,
        device="cpu",
        pretrained=False,
        plots=False,
        seed=args.seed,
        project=folder,
        name="train",
    )
    exported = model.export(format="onnx", imgsz=(args.height, args.width), simplify=True)
    shutil.move(exported, folder / "peer.onnx")


if __name__ == "__main__":
    main()
