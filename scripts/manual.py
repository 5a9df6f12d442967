"""Runs the manual's image and text pages exactly as they are printed: their commands, and then their Python.

python scripts/manual.py PATH/TO/lowburn

The data is tiny and made up, and the models come from the hub. It needs the packages of requirements-peers.txt.
"""

import itertools
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

DOCS = Path(__file__).parent.parent / "docs"
COLOURS = {"daisy": (230, 230, 200), "roses": (200, 30, 60), "tulips": (240, 180, 20)}
VERBS, THINGS = ["freeze", "replace", "renew", "find"], ["card", "account", "password", "transfer", "refund"]


def write_data(folder: Path) -> None:
    for shade, name in enumerate(["photos", "more-photos", "new-photos"]):
        for (label, (red, green, blue)), number in itertools.product(COLOURS.items(), range(4)):
            (folder / name / label).mkdir(parents=True, exist_ok=True)
            colour = (red - 9 * number, green, blue + 9 * shade)
            Image.new("RGB", (64, 48), colour).save(folder / name / label / f"{number}.jpg")
    Image.new("RGB", (64, 48), COLOURS["roses"]).save(folder / "photo.jpg")
    rows = "".join(f"How do I {verb} my {thing}?,{thing}\n" for verb, thing in itertools.product(VERBS, THINGS))
    for name in ["questions.csv", "labelled.csv"]:
        (folder / name).write_text("text,label\n" + rows, encoding="utf-8")


def run_page(page: Path, lowburn: Path, folder: Path) -> None:
    blocks = re.findall(r"```(\w*)\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    commands = "".join(code for language, code in blocks if language == "sh").replace("\\\n", " ")
    for command in commands.splitlines():
        print(f"$ {command}", flush=True)
        subprocess.run([str(lowburn), *shlex.split(command, comments=True)[1:]], cwd=folder, check=True)
    for code in (code for language, code in blocks if language == "python"):
        print(code, flush=True)
        subprocess.run([sys.executable, "-c", code], cwd=folder, check=True)


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        write_data(Path(folder))
        for page in ["image.md", "text.md"]:
            run_page(DOCS / page, Path(sys.argv[1]).resolve(), Path(folder))


if __name__ == "__main__":
    main()
