"""Trains and exports the peer, an Ultralytics YOLO, offline. `peer_detect.py` runs this in a process of its own."""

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

import torch  # noqa: E402 (it reads the number of threads on import)

HEADS = {"detect": ["Detect"], "segment": ["Segment", 32, 256], "obb": ["OBB", 1], "pose": ["Pose", "kpt_shape"]}


def stages(family, **options):
    import timm

    from netwright.nets.families import FAMILIES

    return timm.create_model(FAMILIES[family].timm_name, features_only=True, out_indices=(2, 3, 4), **options)


class ImageNetBackbone(torch.nn.Module):
    """Stands in for Ultralytics' `TorchVision`, and gives the maps at strides 8, 16 and 32."""

    def __init__(self, family):
        super().__init__()
        self.stages = stages(family)

    def forward(self, x):
        return self.stages((x - 0.45) / 0.225)


def layout(family):
    channels = stages(family).feature_info.channels()
    return {
        "nc": 1,
        "backbone": [
            [-1, 1, "TorchVision", [channels[-1], family]],
            *([0, 1, "Index", [count, i]] for i, count in enumerate(channels)),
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
    parser.add_argument("--seconds", type=float)
    parser.add_argument("--epochs", type=int, default=100)
    parser.add_argument("--rate", type=float, default=1, help="times the learning rate that Ultralytics picks")
    parser.add_argument("--weights", type=Path, help="Ultralytics' own .pt file, or tensors by name in .safetensors")
    parser.add_argument("--device", default="cpu", help="or cuda")
    parser.add_argument("--task", choices=HEADS, default="detect")
    args = parser.parse_args()
    folder, batch = args.data.parent.resolve(), 8 if args.device == "cpu" else 16

    import ultralytics.data.utils
    import ultralytics.engine.trainer
    import ultralytics.nn.tasks
    from safetensors.torch import load_file
    from ultralytics import YOLO, settings

    settings.update(sync=False)
    ultralytics.data.utils.check_font = lambda *_: None
    ultralytics.engine.trainer.check_amp = lambda _: args.device == "cuda"  # its own check downloads a model

    def load_imagenet_weights(trainer):
        weights = stages(args.model, pretrained=True).state_dict()
        for network in (trainer.model, trainer.ema.ema):
            network.model[0].stages.load_state_dict(weights)

    def load_matching_weights(trainer):
        own = trainer.model.state_dict()
        found = {key: each for key, each in load_file(args.weights).items() if key in own}
        found = {key: each for key, each in found.items() if each.shape == own[key].shape}
        for network in (trainer.model, trainer.ema.ema):
            network.load_state_dict(found, strict=False)
        print(f"Loaded {len(found)} of {len(own)} tensors from {args.weights.name}.")

    whole = args.weights is not None and args.weights.suffix == ".pt"
    if args.model.startswith("yolo"):
        config, (head, *more) = ultralytics.nn.tasks.yaml_model_load(f"{args.model}.yaml"), HEADS[args.task]
        config["head"][-1][2:] = head, ["nc", *more]
        config["kpt_shape"] = yaml.safe_load(args.data.read_text()).get("kpt_shape", [17, 3])
        (file := folder / f"{args.model}-peer.yaml").write_text(yaml.safe_dump(config))
        model = YOLO(args.weights if whole else file, task=args.task)
        if args.weights and not whole:
            model.add_callback("on_train_start", load_matching_weights)
    else:
        ultralytics.nn.tasks.TorchVision = ImageNetBackbone
        (folder / "peer.yaml").write_text(yaml.safe_dump(layout(args.model)))
        model = YOLO(folder / "peer.yaml", task="detect")
        model.add_callback("on_train_start", load_imagenet_weights)
    model.add_callback("on_train_start", lambda _: torch.set_num_threads(CORES))
    model.train(
        data=args.data,
        imgsz=max(args.width, args.height),
        time=args.seconds and args.seconds / 3600,
        epochs=args.epochs,
        # Its own choice for AdamW. Left to itself it may pick MuSGD, which is ten times slower without bfloat16.
        optimizer="AdamW",
        lr0=args.rate * 0.01 / (4 + len(yaml.safe_load(args.data.read_text())["names"])),
        momentum=0.9,
        warmup_bias_lr=0.0,
        degrees=180.0 * (args.task == "obb"),  # as for aerial images; its default turns none
        flipud=0.5 * (args.task == "obb"),
        batch=batch,
        nbs=batch,
        cache="ram",
        channels_last=True,
        warmup_epochs=1,
        device=0 if args.device == "cuda" else "cpu",
        pretrained=whole,
        plots=False,
        seed=args.seed,
        project=folder,
        name="train",
    )
    exported = model.export(format="onnx", imgsz=(args.height, args.width), simplify=True)
    shutil.move(exported, folder / "peer.onnx")


if __name__ == "__main__":
    from netwright.training.device import prepared

    with prepared(CORES):  # the settings of the memory allocator that Netwright trains with
        main()
