"""timm as the outside reference for the image task.

python scripts/image_reference.py fixtures               rewrites the figures that the agreement tests read
python scripts/image_reference.py export MODEL CSV       checks timm, given a `model/` folder, against `lowburn predict`
"""

import csv
import json
import math
import sys
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image

FIXTURES = Path(__file__).parent.parent / "crates/train/tests/fixtures/image"
PICTURES, SIDE = 6, 44
MEAN, DEVIATION = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]

# One step of SGD at a rate of 1 changes each weight by minus its gradient.
GRADIENT = {"optimizer": "sgd", "lr": 1.0, "weight-decay": 0.0, "clip": 0.0, "max-steps": 1, "batch-norm": "live"}
RUNS: dict[str, list[dict[str, Any]]] = {
    "resnet18": [
        GRADIENT,
        GRADIENT | {"lr": 0.01, "weight-decay": 0.1, "clip": 1.0, "max-steps": 2, "batch-norm": "frozen"},
        GRADIENT | {"optimizer": "adamw", "lr": 1e-5, "weight-decay": 1.0, "max-steps": 2},
    ],
    "resnet50": [GRADIENT],
}


def noise(name: str, count: int) -> torch.Tensor:
    """Uniform in -1 to 1, as `noise` in the test."""
    seed = 0
    for byte in name.encode():
        seed = (seed * 131 + byte) % 2**32
    x = np.arange(count, dtype=np.uint32) * np.uint32(0x9E3779B1) + np.uint32(seed)
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return torch.from_numpy((x ^ (x >> 16)) / 2**31 - 1)


def floats(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    return {name: tensor for name, tensor in model.state_dict().items() if tensor.is_floating_point()}


def make_model(architecture: str) -> torch.nn.Module:
    model = timm.create_model(architecture, num_classes=3).double()
    for name, tensor in floats(model).items():
        if tensor.dim() > 1:
            middle, spread = 0.0, math.sqrt(6 / tensor[0].numel())
        else:
            middle, spread = {"weight": (0.6, 0.3), "running_var": (1.0, 0.3)}.get(name.split(".")[-1], (0.0, 0.2))
        tensor.copy_((middle + spread * noise(name, tensor.numel())).float().view_as(tensor))
    return model


def make_batch() -> tuple[torch.Tensor, torch.Tensor]:
    levels = [(128 + noise(f"picture{n}", SIDE * SIDE * 3) * (127 - 20 * n)).floor() for n in range(PICTURES)]
    pixels = (torch.stack(levels).view(-1, SIDE, SIDE, 3) / 255 - torch.tensor(MEAN)) / torch.tensor(DEVIATION)
    return pixels.permute(0, 3, 1, 2), torch.arange(PICTURES) % 3


def train(architecture: str, flags: dict[str, Any]) -> dict[str, Any]:
    model, (pixels, labels) = make_model(architecture), make_batch()
    model.train(flags["batch-norm"] == "live")
    before = {name: tensor.clone() for name, tensor in floats(model).items()}
    rates = {"lr": flags["lr"], "weight_decay": flags["weight-decay"]}
    if flags["optimizer"] == "sgd":
        optimizer = torch.optim.SGD(model.parameters(), momentum=0.9, **rates)
    else:
        optimizer = torch.optim.AdamW(model.parameters(), **rates)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, flags["max-steps"])
    losses, norms = [], []
    for _ in range(flags["max-steps"]):
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(pixels), labels)
        loss.backward()
        losses.append(loss.item())
        norms.append(torch.nn.utils.clip_grad_norm_(model.parameters(), flags["clip"] or math.inf).item())
        optimizer.step()
        schedule.step()

    def sketch(change: torch.Tensor) -> list[float]:
        dots = [math.sqrt(3) * change @ noise(vector, len(change)) for vector in ("first", "second")]
        return [float(f"{value.item():.7g}") for value in [change.norm(), *dots]]

    return {
        "flags": " ".join(f"--{flag} {value}" for flag, value in flags.items()),
        "losses": losses,
        "gradient_norms": norms,
        "changes": {name: sketch((tensor - before[name]).flatten()) for name, tensor in floats(model).items()},
    }


def write_fixtures() -> None:
    FIXTURES.mkdir(parents=True, exist_ok=True)
    for architecture, runs in RUNS.items():
        model = make_model(architecture).eval()
        preprocessing = {"input_size": [3, SIDE, SIDE], "crop_pct": 1.0, "mean": MEAN, "std": DEVIATION}
        reference = {
            "config": {"architecture": architecture, "label_names": ["a", "b", "c"], "pretrained_cfg": preprocessing},
            "shapes": {name: list(tensor.shape) for name, tensor in floats(model).items()},
            "logits": model(make_batch()[0]).flatten().tolist(),
            "runs": [train(architecture, flags) for flags in runs],
        }
        (FIXTURES / f"{architecture}.json").write_text(json.dumps(reference, separators=(",", ":")) + "\n")


def check_export(folder: str, predictions: str) -> None:
    """Use lossless pictures: JPEG decoders differ by a level here and there."""
    model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    classes = json.loads((Path(folder) / "config.json").read_text(encoding="utf-8"))["label_names"]
    errors = []
    with open(predictions, encoding="utf-8", newline="") as file, torch.no_grad():
        for row in csv.DictReader(file):
            theirs = model(transform(Image.open(row["path"]).convert("RGB"))[None])[0].log_softmax(0)
            errors.append(abs(theirs[classes.index(row["label"])].item() - math.log(float(row["confidence"]))))
    print(f"largest error in the log-probability over {len(errors)} pictures: {max(errors):.1e}")
    sys.exit(max(errors) > 1e-4)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["fixtures"]:
            write_fixtures()
        case ["export", folder, predictions]:
            check_export(folder, predictions)
        case _:
            sys.exit(__doc__)
