"""Trains a timm model with its best eager settings, and prints each step's time and loss as one line of JSON.

Under Open MPI's `mpirun` on one machine, the processes split each batch through DistributedDataParallel on Gloo.
"""

import argparse
import json
import os
import time
from pathlib import Path

import timm
import torch
from torchvision import datasets, transforms


def join_processes() -> tuple[int, int]:
    """This process's number, and how many there are. They meet through a file in the launcher's own folder."""
    rank, count = int(os.environ.get("OMPI_COMM_WORLD_RANK", "0")), int(os.environ.get("OMPI_COMM_WORLD_SIZE", "1"))
    if count > 1:
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        store = Path(os.environ["PMIX_SERVER_TMPDIR"]) / "gloo"
        torch.distributed.init_process_group("gloo", init_method=store.as_uri(), rank=rank, world_size=count)
    return rank, count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="a folder of class folders")
    parser.add_argument("--model", required=True, help="a model folder, or an architecture for random weights")
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--image-size", type=int, default=224)
    parser.add_argument("--checkpointing", action="store_true")
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument("--no-augment", action="store_true")
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--device", default="cpu")
    flags = parser.parse_args()
    torch.set_num_threads(flags.threads)
    rank, processes = join_processes()
    torch.manual_seed(rank)
    on_card = flags.device.startswith("cuda")
    torch.backends.cudnn.benchmark = on_card
    torch.backends.cudnn.allow_tf32 = False

    data = datasets.ImageFolder(flags.data)
    if Path(flags.model).is_dir():
        model = timm.create_model(f"local-dir:{flags.model}", pretrained=True)
    else:
        model = timm.create_model(flags.model.removeprefix("scratch:"), num_classes=len(data.classes))
    config = timm.data.resolve_model_data_config(model) | {"input_size": (3, flags.image_size, flags.image_size)}
    if flags.no_augment:
        data.transform = timm.data.create_transform(**config)
    else:
        bicubic = transforms.InterpolationMode.BICUBIC
        crop = transforms.RandomResizedCrop(flags.image_size, scale=(0.35, 1.0), interpolation=bicubic)
        normalise = transforms.Normalize(config["mean"], config["std"])
        data.transform = transforms.Compose([crop, transforms.RandomHorizontalFlip(), transforms.ToTensor(), normalise])
    # On the CPU a worker would take its time from the same cores, and its memory would go uncounted.
    workers = flags.threads if on_card else 0
    share = flags.batch_size // processes
    loader = torch.utils.data.DataLoader(
        data, share, shuffle=True, num_workers=workers, persistent_workers=on_card, pin_memory=on_card
    )

    model = model.to(flags.device, memory_format=torch.channels_last).train()
    model.set_grad_checkpointing(flags.checkpointing)
    if processes > 1:
        model = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, fused=True)
    seconds: list[float] = []
    losses: list[float] = []
    started = time.perf_counter()
    while len(losses) < flags.steps:
        for images, labels in loader:
            with torch.autocast("cuda" if on_card else "cpu", torch.bfloat16, enabled=flags.precision == "bf16"):
                logits = model(images.to(flags.device, memory_format=torch.channels_last))
                loss = torch.nn.functional.cross_entropy(logits, labels.to(flags.device))
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item())
            seconds.append(time.perf_counter() - started)
            started = time.perf_counter()
            if len(losses) == flags.steps:
                break
    peak = torch.cuda.max_memory_reserved() if on_card else None
    if rank == 0:
        print(json.dumps({"seconds": seconds, "losses": losses, "peak_device_bytes": peak}))
    if processes > 1:
        torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
