"""Times a Gaussian decoder in plain PyTorch, forward and backward, and prints the result as JSON.

    python scripts/peers/decoder.py --gaussians 25600 --steps 5 --threads 2

It lists the pairs of a voxel and a Gaussian within the cut-off, without autograd, and sums only those with
`index_add`. The job is that of crates/bench/src/decoder.rs: the loss is half the sum of the grid's squares, so the
grid is its own gradient.
"""

import argparse
import json
import time

import numpy as np
import torch
from torch import Tensor

MIN = (-40.0, -40.0, -1.0)
VOXEL = 0.4
SHAPE = (200, 200, 16)
CLASSES = 18
CUT_OFF = 3.0
# Gaussians whose pairs are handled together: few enough for the cache on a CPU, and all of them on a GPU.
CHUNK = {"cpu": 1024, "cuda": 1 << 20}


def uniform(stream: int, count: int, low: list[float], high: list[float]) -> Tensor:
    z = (np.arange(count * len(low), dtype=np.uint64) + np.uint64(stream << 32)) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    unit = torch.from_numpy((z >> np.uint64(40)).astype(np.float32) / (1 << 24)).view(count, len(low))
    return torch.tensor(low) + (torch.tensor(high) - torch.tensor(low)) * unit


def axes_of(rotations: Tensor) -> Tensor:
    """[count, 3, 3]: a row for each of a Gaussian's own axes."""
    w, x, y, z = torch.nn.functional.normalize(rotations, dim=1).unbind(1)
    rows = (
        (1 - 2 * (y * y + z * z), 2 * (x * y + w * z), 2 * (x * z - w * y)),
        (2 * (x * y - w * z), 1 - 2 * (x * x + z * z), 2 * (y * z + w * x)),
        (2 * (x * z + w * y), 2 * (y * z - w * x), 1 - 2 * (x * x + y * y)),
    )
    return torch.stack([torch.stack(row, 1) for row in rows], 1)


def spread(counts: Tensor) -> tuple[Tensor, Tensor]:
    """For runs of these lengths laid end to end, each place's run and its position in it."""
    run = torch.repeat_interleave(counts)
    return run, torch.arange(len(run), device=run.device) - (counts.cumsum(0) - counts).index_select(0, run)


@torch.no_grad()
def pairs(centres: Tensor, form: Tensor, reach: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The Gaussian and the x, y and z of each voxel within the cut-off. Lengths are in voxels.

    Along a column of voxels the squared distance is a parabola, so its roots give the run that is inside.
    """
    low = (centres - reach)[:, :2].ceil().clamp(min=0).long()
    high = torch.minimum((centres + reach)[:, :2].floor().long() + 1, low.new_tensor(SHAPE[:2]))
    sides = (high - low).clamp(min=0)
    owner, place = spread(sides[:, 0] * sides[:, 1])
    rows = sides[:, 1].index_select(0, owner)
    across = place.div(rows, rounding_mode="trunc")
    x, y = low[:, 0].index_select(0, owner) + across, low[:, 1].index_select(0, owner) + place - across * rows
    cx, cy, cz, xx, yy, zz, xy, xz, yz = (row.index_select(0, owner) for row in (*centres.T, *form))
    dx, dy = x - cx, y - cy
    slope = (xz * dx + yz * dy) / (2 * zz)
    room = slope * slope - (dx * (xx * dx + xy * dy) + yy * dy * dy - CUT_OFF**2) / zz
    half = room.clamp(min=0).sqrt()
    first = (cz - slope - half).ceil().clamp(min=0)
    counts = (((cz - slope + half).floor() + 1).clamp(max=SHAPE[2]) - first).clamp(min=0) * (room >= 0)
    column, z = spread(counts.long())
    owner, x, y, bottom = (values.index_select(0, column) for values in (owner, x, y, first.long()))
    return owner, x, y, bottom + z


def decode(means: Tensor, scales: Tensor, rotations: Tensor, opacities: Tensor, values: Tensor) -> Tensor:
    """[voxels, classes]."""
    # Neighbours go into the same chunk, so that its voxels stay in the cache.
    order = means[:, 0].argsort()
    means, scales, rotations, values = (
        t.index_select(0, order) for t in (means, scales, rotations, values * opacities)
    )
    centres, scales, axes = (means - means.new_tensor(MIN)) / VOXEL - 0.5, scales / VOXEL, axes_of(rotations)
    whitening = axes / scales[:, :, None]
    a = whitening.mT @ whitening
    form = torch.stack([a[:, 0, 0], a[:, 1, 1], a[:, 2, 2], 2 * a[:, 0, 1], 2 * a[:, 0, 2], 2 * a[:, 1, 2]])
    reach = CUT_OFF * (axes * scales[:, :, None]).detach().norm(dim=1)

    grid, chunk = means.new_zeros(SHAPE[0] * SHAPE[1] * SHAPE[2], CLASSES), CHUNK[means.device.type]
    for part in zip(centres.split(chunk), form.split(chunk, 1), reach.split(chunk), values.split(chunk), strict=True):
        owner, x, y, z = pairs(*part[:3])
        cx, cy, cz, xx, yy, zz, xy, xz, yz = (row.index_select(0, owner) for row in (*part[0].T, *part[1]))
        dx, dy, dz = x - cx, y - cy, z - cz
        squared = dx * (xx * dx + xy * dy + xz * dz) + dy * (yy * dy + yz * dz) + zz * dz * dz
        terms = part[3].index_select(0, owner) * torch.exp(-0.5 * squared)[:, None]
        grid.index_add_(0, (x * SHAPE[1] + y) * SHAPE[2] + z, terms)
    return grid


def main() -> None:
    parser = argparse.ArgumentParser(description="Times a Gaussian decoder in plain PyTorch.")
    parser.add_argument("--gaussians", type=int, default=25_600)
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    on_gpu = arguments.device == "cuda"

    ranges = [
        (list(MIN), [low + side * VOXEL for low, side in zip(MIN, SHAPE, strict=True)]),
        ([0.08] * 3, [0.64] * 3),
        ([-1.0] * 4, [1.0] * 4),
        ([0.0], [1.0]),
        ([-1.0] * CLASSES, [1.0] * CLASSES),
    ]
    inputs = [
        uniform(stream, arguments.gaussians, low, high).to(arguments.device).requires_grad_()
        for stream, (low, high) in enumerate(ranges, 1)
    ]
    seconds, losses, norms = [], [], []
    for _ in range(arguments.steps):
        start = time.perf_counter()
        grid = decode(*inputs)
        gradients = torch.autograd.grad(grid, inputs, grid.detach())
        if on_gpu:
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
        losses.append(0.5 * sum(slab.double().square().sum().item() for slab in grid.detach().chunk(SHAPE[0])))
        norms = [gradient.double().norm().item() for gradient in gradients]
        del grid, gradients
    peak = torch.cuda.max_memory_reserved() if on_gpu else None
    print(json.dumps({"seconds": seconds, "losses": losses, "peak_device_bytes": peak, "gradient_norms": norms}))


if __name__ == "__main__":
    main()
