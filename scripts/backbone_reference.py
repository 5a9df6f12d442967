"""timm, transformers and peft as the outside references for the backbones, the recipe's flags and LoRA.

python scripts/backbone_reference.py fixtures             rewrites the figures that the agreement tests read
python scripts/backbone_reference.py saved LOWBURN MODEL  trains MODEL a step, and holds that against its library
python scripts/backbone_reference.py lora LOWBURN MODEL   the same for the adapter of an image or a text transformer
python scripts/backbone_reference.py bf16 LOWBURN MODEL   how far bf16 is from fp32, here and under PyTorch's autocast
"""

import json
import math
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import timm
import timm.optim
import timm.utils
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file
from torch.nn import functional

from image_reference import DEVIATION, FIXTURES, MEAN, PICTURES, SIDE, make_batch, noise

Tensors = dict[str, torch.Tensor]
CLASSES = ["a", "b", "c"]
STEP = {"optimizer": "sgd", "lr": 1.0, "weight-decay": 0.0, "max-steps": 1, "schedule": "constant"}
SMALL = {"embed_dim": 24, "depth": 2, "num_heads": 3, "patch_size": 8}
NARROW = {"depths": [1, 1, 2, 1], "dims": [8, 16, 24, 40]}
SHALLOW = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 3, "patch_size": 8}
# timm's architecture and its arguments, or transformers' model type and its configuration.
MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "vit": ("vit_tiny_patch16_224", SMALL | {"img_size": SIDE}),
    "deit": ("deit_tiny_distilled_patch16_224", SMALL | {"img_size": 24}),
    "dinov2": ("vit_small_patch14_reg4_dinov2", SMALL | {"img_size": 72}),
    "convnext": ("convnext_tiny", NARROW),
    "convnextv2": ("convnextv2_atto", NARROW),
    "efficientnet": ("efficientnet_b0", {}),
    "mobilenet": ("mobilenetv3_small_050", {}),
    "resnext": ("resnext50d_32x4d", {"layers": [1, 1, 1, 1], "channels": [32, 32, 64, 64]}),
    "transformers-vit": ("vit", SHALLOW | {"intermediate_size": 40, "image_size": SIDE}),
    "transformers-dinov2": ("dinov2", SHALLOW | {"image_size": 72}),
    "transformers-resnet": ("resnet", {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [2, 1]}),
}
# More runs of the first model. `labels` are those of the six pictures.
RECIPES: list[dict[str, Any]] = [
    {"label-smoothing": 0.2, "balance": "", "labels": list("aaabbc")},
    {"multi-label": "", "balance": "", "label-smoothing": 0.1, "labels": ["a|b", "", "a", "c|a|b", "a", "c"]},
    {"layer-decay": 0.5, "weight-decay": 0.1},
    {"ema": 0.45, "max-steps": 3, "lr": 0.05},
    {"freeze": "blocks.0"},
]


def is_of_timm(folder: Path) -> bool:
    return "architecture" in json.loads((folder / "config.json").read_text(encoding="utf-8"))


def load(folder: Path, **arguments: Any) -> torch.nn.Module:
    if is_of_timm(folder):
        return timm.create_model(f"local-dir:{folder}", pretrained=True, **arguments).double()
    return transformers.AutoModelForImageClassification.from_pretrained(folder).double()


def stored(model: torch.nn.Module) -> Tensors:
    """Under the names in files, which transformers changes in memory."""
    tensors = model.state_dict()
    if isinstance(model, transformers.PreTrainedModel):
        with tempfile.TemporaryDirectory() as folder:
            model.save_pretrained(folder)
            tensors = load_file(f"{folder}/model.safetensors")
    return {name: tensor.clone() for name, tensor in tensors.items() if tensor.is_floating_point()}


def logits_of(model: torch.nn.Module, pixels: torch.Tensor) -> torch.Tensor:
    answer = model(pixels)
    return getattr(answer, "logits", answer)


def write_model(folder: Path, kind: str, sizes: dict[str, Any]) -> dict[str, Any]:
    """With the weights that the test makes from the same hash. Returns the folder's JSON files."""
    files: dict[str, Any]
    if "_" in kind:
        model, side = timm.create_model(kind, num_classes=3, **sizes), sizes.get("img_size", SIDE)
        preprocessing = {"input_size": [3, side, side], "crop_pct": 1.0, "mean": MEAN, "std": DEVIATION}
        config = {"architecture": kind, "num_classes": 3, "label_names": CLASSES, "model_args": sizes}
        files = {"config": config | {"pretrained_cfg": preprocessing}}
    else:
        settings = transformers.AutoConfig.for_model(kind, id2label=dict(enumerate(CLASSES)), **sizes)
        model = transformers.AutoModelForImageClassification.from_config(settings)
        model.save_pretrained(folder)
        processor = {"size": {"height": SIDE, "width": SIDE}, "image_mean": MEAN, "image_std": DEVIATION}
        files = {"config": json.loads((folder / "config.json").read_text(encoding="utf-8")), "processor": processor}
    tensors = stored(model)
    for name, tensor in tensors.items():
        if tensor.dim() > 1:
            middle, spread = 0.0, math.sqrt(6 / tensor[0].numel())
        else:
            middle, spread = {"weight": (0.6, 0.3), "running_var": (1.0, 0.3)}.get(name.split(".")[-1], (0.0, 0.2))
        tensor.copy_((middle + spread * noise(name, tensor.numel())).view_as(tensor))
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(json.dumps(files["config"]), encoding="utf-8")
    return files | {"shapes": {name: list(tensor.shape) for name, tensor in tensors.items()}}


def loss_of(logits: torch.Tensor, labels: list[str], flags: dict[str, Any]) -> torch.Tensor:
    marks = torch.tensor([[name in label for name in CLASSES] for label in labels]).double()
    counts, smoothing = marks.sum(0), flags.get("label-smoothing", 0.0)
    if "multi-label" in flags:
        targets = marks * (1 - smoothing) + smoothing / 2
        return functional.binary_cross_entropy_with_logits(logits, targets, pos_weight=len(labels) / counts - 1)
    weight = 1 / counts if "balance" in flags else None
    return functional.cross_entropy(logits, marks.argmax(1), weight, label_smoothing=smoothing)


def train(model: torch.nn.Module, flags: dict[str, Any], before: Tensors) -> dict[str, Any]:
    labels, groups = flags.pop("labels", CLASSES * 2), [{"params": model.parameters()}]
    if "freeze" in flags:
        for name, weight in model.named_parameters():
            weight.requires_grad = name.startswith(("blocks.1", "norm", "head"))
    if "layer-decay" in flags:
        decay, spared = flags["weight-decay"], model.no_weight_decay()
        groups = timm.optim.param_groups_layer_decay(model, decay, spared, layer_decay=flags["layer-decay"])
    optimizer = torch.optim.SGD([g | {"lr": flags["lr"] * g.get("lr_scale", 1)} for g in groups], momentum=0.9)
    average = timm.utils.ModelEmaV3(model, decay=flags.get("ema", 0.0), use_warmup=True, foreach=False)
    losses, norms = [], []
    for step in range(1, flags["max-steps"] + 1):
        optimizer.zero_grad()
        loss = loss_of(logits_of(model.train(), make_batch()[0]), labels, flags)
        loss.backward()
        losses.append(loss.item())
        norms.append(torch.nn.utils.clip_grad_norm_(model.parameters(), math.inf).item())
        optimizer.step()
        average.update(model, step)

    def sketch(name: str, tensor: torch.Tensor) -> list[float]:
        """Positions that were resized are taken whole."""
        change = (tensor - before[name] if tensor.shape == before[name].shape else tensor).flatten()
        dots = [math.sqrt(3) * change @ noise(vector, len(change)) for vector in ("first", "second")]
        return [float(f"{value.item():.7g}") for value in [change.norm(), *dots]]

    return {
        "flags": " ".join(f"--{flag} {value}".strip() for flag, value in flags.items()),
        "labels": labels,
        "losses": losses,
        "gradient_norms": norms,
        "changes": {name: sketch(name, tensor) for name, tensor in stored(average.module).items()},
    }


def write_fixtures() -> None:
    for name, (kind, sizes) in MODELS.items():
        with tempfile.TemporaryDirectory() as text:
            folder, resized = Path(text), {"img_size": SIDE} if "img_size" in sizes else {}
            reference = write_model(folder, kind, sizes)
            before = load_file(folder / "model.safetensors")
            reference["logits"] = logits_of(load(folder, **resized).eval(), make_batch()[0]).flatten().tolist()
            recipes = [{}, *RECIPES] if name == "vit" else [{}]
            reference["runs"] = [train(load(folder, **resized), STEP | recipe, before) for recipe in recipes]
        (FIXTURES / f"{name}.json").write_text(json.dumps(reference, separators=(",", ":")) + "\n")


def write_pictures(folder: Path, side: int) -> torch.Tensor:
    """Returns them as `[count, 3, side, side]` from 0 to 1."""
    levels = [(128 + noise(f"picture{n}", side * side * 3) * (127 - 20 * n)).floor() for n in range(PICTURES)]
    pictures = torch.stack(levels).view(-1, side, side, 3)
    for number, picture in enumerate(pictures):
        (folder / CLASSES[number % 3]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture.byte().numpy()).save(folder / CLASSES[number % 3] / f"{number}.png")
    return pictures.permute(0, 3, 1, 2) / 255


def without_crop(model: Path, pictures: torch.Tensor) -> torch.Tensor:
    """Makes the saved `model` take pictures as they are, and returns them as it normalises them."""
    path = model / ("config.json" if is_of_timm(model) else "preprocessor_config.json")
    file, side = json.loads(path.read_text(encoding="utf-8")), pictures.shape[-1]
    if is_of_timm(model):
        file["pretrained_cfg"]["crop_pct"] = 1.0
        mean, deviation = file["pretrained_cfg"]["mean"], file["pretrained_cfg"]["std"]
    else:
        transformers.AutoImageProcessor.from_pretrained(model)
        file["size"], mean, deviation = {"height": side, "width": side}, file["image_mean"], file["image_std"]
    path.write_text(json.dumps(file), encoding="utf-8")
    return (pictures - torch.tensor(mean).view(3, 1, 1)) / torch.tensor(deviation).view(3, 1, 1)


def difference(ours: Tensors, theirs: Tensors) -> float:
    squares = sum((ours[name] - tensor).square().sum().item() for name, tensor in theirs.items())
    return math.sqrt(squares / sum(tensor.square().sum().item() for tensor in theirs.values()))


def run(lowburn: str, here: Path, line: str) -> None:
    flags = "--no-eval --optimizer sgd --weight-decay 0 --clip 0 --schedule constant --device cpu"
    subprocess.run([lowburn, "train", *line.split(), *flags.split()], cwd=here, check=True, capture_output=True)


def start_image_model(lowburn: str, here: Path, model: str) -> torch.Tensor:
    """Leaves `model`, with a head for the pictures in `photos`, in `start/model`."""
    pictures = write_pictures(here / "photos", 112)
    run(lowburn, here, f"image --data photos --model {model} --image-size 112 --lr 1e-3 --max-steps 1 --out start")
    return without_crop(here / "start/model", pictures)


def check_saved(lowburn: str, here: Path, name: str) -> float:
    pixels = start_image_model(lowburn, here, name)
    run(lowburn, here, "image --data photos --model start/model --no-augment --lr 1 --max-steps 1 --out run")
    model = load(here / "start/model").train()
    before = stored(model)
    functional.cross_entropy(logits_of(model, pixels), torch.arange(PICTURES) % 3).backward()
    torch.optim.SGD(model.parameters(), lr=1).step()
    ours, theirs = stored(load(here / "run/model")), stored(model)
    return difference(*({name: after[name] - before[name] for name in before} for after in (ours, theirs)))


def check_bf16(lowburn: str, here: Path, name: str) -> tuple[float, float]:
    """The distance of a bf16 gradient from the same side's fp32 one: ours, and PyTorch's."""
    pixels = start_image_model(lowburn, here, name).float()
    model, ours, theirs = load(here / "start/model").float().train(), [], []
    for precision in ("bf16", "fp32"):
        flags = f"--no-augment --max-steps 1 --precision {precision} --out {precision}"
        run(lowburn, here, f"image --data photos --model start/model {flags}")
        ours.append(load_file(here / precision / "checkpoint/step-00000001/optimizer.safetensors"))
        model.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bf16"):
            loss = functional.cross_entropy(logits_of(model, pixels), torch.arange(PICTURES) % 3)
        loss.backward()
        theirs.append({name: weight.grad for name, weight in model.named_parameters() if weight.grad is not None})
    return difference(*ours), difference(*theirs)


def check_lora(lowburn: str, here: Path, name: str) -> float:
    """Compares the second step, since A has no gradient while B is zero."""
    import peft

    if "sentence-transformers" in name:
        from sentence_transformers import SentenceTransformer
        from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss

        columns = [["a net", "the shore is far", "read"], ["he mends it", "a long way", "a letter came"]]
        rows = "".join(f"{anchor},{positive}\n" for anchor, positive in zip(*columns, strict=True))
        (here / "pairs.csv").write_text("anchor,positive\n" + rows, encoding="utf-8")
        line = f"text --data pairs.csv --loss contrastive --dropout 0 --model {name}"
        encoder = SentenceTransformer(name, device="cpu").double().eval()
        base = encoder.transformers_model
    else:
        pixels, base = start_image_model(lowburn, here, name), load(here / "start/model")
        line = "image --data photos --model start/model --no-augment"
    for steps in (1, 2):
        run(lowburn, here, f"{line} --lora 4 --lr 0.02 --max-steps {steps} --out run{steps}")
    model = peft.PeftModel.from_pretrained(base, here / "run1/model/adapter", is_trainable=True).double().eval()
    if "sentence-transformers" in name:
        MultipleNegativesRankingLoss(encoder)([encoder.preprocess(column) for column in columns], None).backward()
    else:
        functional.cross_entropy(logits_of(model, pixels), torch.arange(PICTURES) % 3).backward()
    theirs = {name: weight.grad for name, weight in model.named_parameters() if weight.grad is not None}

    # Our gradient goes through peft's own loading, which puts each tensor in its place.
    first, second = (load_file(here / f"run{n}/checkpoint/step-{n:08}/optimizer.safetensors") for n in (1, 2))
    weights = load_file(here / "run1/checkpoint/step-00000001/weights.safetensors")
    ours = {}
    for key, tensor in load_file(here / "run1/model/adapter/adapter_model.safetensors").items():
        [own] = [f"{own}.momentum_buffer" for own, value in weights.items() if torch.equal(value, tensor)]
        ours[key] = second[own] - 0.9 * first[own]
    save_file(ours, here / "run1/model/adapter/adapter_model.safetensors")
    model.load_adapter(here / "run1/model/adapter", "default")
    assert len(theirs) == len(ours), f"peft trains {len(theirs)} tensors, not {len(ours)}"
    return difference(dict(model.named_parameters()), theirs)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["fixtures"]:
            write_fixtures()
        case [("saved" | "lora") as check, lowburn, *models]:
            errors = []
            for model in models:
                with tempfile.TemporaryDirectory() as here:
                    errors.append((check_saved if check == "saved" else check_lora)(lowburn, Path(here), model))
                print(f"{model}: the gradients differ by {errors[-1]:.1e}", flush=True)
            sys.exit(max(errors) > 1e-4)
        case ["bf16", lowburn, *models]:
            distances = []
            for model in models:
                with tempfile.TemporaryDirectory() as here:
                    distances.append(check_bf16(lowburn, Path(here), model))
                print("{}: {:.2e} from fp32, and autocast {:.2e}".format(model, *distances[-1]), flush=True)
            sys.exit(any(ours > theirs for ours, theirs in distances))
        case _:
            sys.exit(__doc__)
