"""Runs seeded random jobs at exactly their minimum, and holds the peak of each against its plan.

python scripts/random_jobs.py PATH/TO/lowburn [--jobs 200] [--first 0] [--spill DIR]

It needs Linux and GNU time. The data is lowburn's own generated data, and for text, sentences that fill the limit.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path

MIB = 1 << 20
# The plan of a job whose peak is over LARGE may be SLACK times that peak.
LARGE, SLACK = 500 * MIB, 1.15


def image_flags(draw: random.Random) -> str:
    model = draw.choice(["resnet18", "resnet18", "resnet34", "resnet50"])
    norm = draw.choice(["live", "live", "frozen"])
    return f"image --model scratch:{model} --image-size {draw.randint(24, 200)} --batch-norm {norm}"


def text_flags(draw: random.Random) -> str:
    model = draw.choice(["bert-tiny"] * 7 + ["bert-base"])
    tokens = draw.randint(8, 512 if model == "bert-tiny" else 40)
    return f"text --data long.txt --split lines --model scratch:{model} --max-tokens {tokens}"


def occupancy_flags(draw: random.Random) -> str:
    return (
        f"occupancy --model scratch:resnet18 --resnet-groups {draw.randint(1, 4)} --blocks {draw.randint(1, 3)} "
        f"--image-size {16 * draw.randint(3, 12)}x{8 * draw.randint(3, 8)} --width {8 * draw.randint(2, 8)} "
        f"--gaussians {draw.randint(200, 4000)} --voxel-size {draw.choice([0.8, 1.6])}"
    )


def random_job(seed: int, spill: Path | None) -> list[str]:
    draw = random.Random(seed)
    task, most = draw.choice([(image_flags, 16), (text_flags, 12), (occupancy_flags, 3)])
    shared = f"--batch-size {draw.randint(2, most)} --threads {draw.randint(1, 4)} --device cpu --no-eval --max-steps 2"
    words = f"{task(draw)} {shared} --optimizer {draw.choice(['adamw', 'sgd'])}".split()
    words += ["--spill", str(spill)] if spill and draw.random() < 0.3 else []
    return [*words, "--precision", random.Random(f"{seed} precision").choice(["fp32", "bf16", "bf16", "fp16"])]


def measure(lowburn: Path, job: list[str]) -> tuple[int, int]:
    """Returns the job's minimum, and its peak when it is given no more."""
    with tempfile.TemporaryDirectory() as folder:
        lines = (f"{number}{' so it goes on' * 200}\n" for number in range(30))
        Path(folder, "long.txt").write_text("".join(lines), encoding="utf-8")

        def run(*words: str | Path) -> str:
            done = subprocess.run(words, cwd=folder, capture_output=True, text=True, check=False)
            if done.returncode != 0:
                sys.exit(f"{' '.join(job)} failed:\n{done.stderr}")
            return done.stdout

        minimum: int = json.loads(run(lowburn, "plan", *job, "--json", "--memory", "64GiB"))["minimum_bytes"]
        run("/usr/bin/time", "-f", "%M", "-o", "peak", lowburn, "train", *job, "--memory", f"{minimum}B")
        return minimum, int(Path(folder, "peak").read_text(encoding="utf-8")) * 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lowburn", type=Path)
    parser.add_argument("--jobs", type=int, default=200)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--spill", type=Path, help="a folder on a disk, which some of the jobs then use")
    options = parser.parse_args()
    faults = 0
    for seed in range(options.first, options.first + options.jobs):
        job = random_job(seed, options.spill and options.spill.resolve())
        minimum, peak = measure(options.lowburn.resolve(), job)
        verdict = "OVER" if peak > minimum else "LOOSE" if peak > LARGE and minimum > SLACK * peak else "ok"
        faults += verdict != "ok"
        print(f"{seed:3} {verdict:5} {peak // MIB:5} of {minimum // MIB:5} MiB  {' '.join(job)}", flush=True)
    sys.exit(f"{faults} of {options.jobs} jobs broke a bound" if faults else None)


if __name__ == "__main__":
    main()
