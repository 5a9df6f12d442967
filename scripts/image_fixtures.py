"""Pillow and timm as the reference for the image reader.

python scripts/image_fixtures.py write            remakes crates/data/tests/image_data/fixtures
python scripts/image_fixtures.py compare FOLDER   checks what `stream_images --save FOLDER` wrote
"""

import argparse
import gzip
import io
import json
import shutil
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
from PIL import Image, ImageOps
from timm.data.transforms_factory import create_transform

FIXTURES = Path(__file__).resolve().parent.parent / "crates/data/tests/image_data/fixtures"
ORIENTATION = 0x0112
FILL_ORDER = 0x010A


def scene(width: int, height: int) -> Image.Image:
    """Gradients with a sharp bright corner, so that no turn or mirror image looks the same."""
    y, x = np.mgrid[:height, :width]
    pixels = np.stack([x * 255 // width, y * 255 // height, (x + y) * 255 // (width + height)], axis=-1)
    pixels[: height // 3, : width // 4] = (255, 240, 200)
    return Image.fromarray(pixels.astype(np.uint8))


def encode(picture: Image.Image, kind: str, **options: Any) -> bytes:
    file = io.BytesIO()
    picture.save(file, kind, **options)
    return file.getvalue()


def upright_rgb(file: bytes) -> Image.Image:
    picture = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
    if picture.mode.startswith("I"):  # Pillow would clip 16-bit grey, not scale it.
        picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    return picture.convert("RGB")


def evaluation_crop(picture: Image.Image, size: int, crop_pct: float, interpolation: str) -> Image.Image:
    resize, crop = create_transform(size, crop_pct=crop_pct, interpolation=interpolation).transforms[:2]
    result: Image.Image = crop(resize(picture))
    return result


def with_exif_prefix(webp: bytes) -> bytes:
    """Gives the EXIF chunk, which comes last, the prefix that it has in a JPEG, as some writers do."""
    start = webp.rindex(b"EXIF") + 4
    exif = b"Exif\0\0" + webp[start + 4 :]
    body = webp[8:start] + len(exif).to_bytes(4, "little") + exif
    return b"RIFF" + len(body).to_bytes(4, "little") + body


def formats() -> dict[str, bytes]:
    picture = scene(19, 13)
    translucent = picture.copy()
    translucent.putalpha(picture.getchannel("G").point(lambda level: level // 2 + 1))
    deep = Image.fromarray(np.asarray(picture.convert("L")).astype(np.uint16) * 256 + 77)
    cmyk = encode(Image.merge("CMYK", [*picture.split(), picture.getchannel("R").point(lambda v: v // 3)]), "JPEG")
    transform = cmyk.index(b"Adobe") + 11
    files = {
        "baseline.jpg": encode(picture, "JPEG", optimize=True),
        "progressive.jpg": encode(picture, "JPEG", progressive=True),
        "grey.jpg": encode(picture.convert("L"), "JPEG", optimize=True),
        "cmyk.jpg": cmyk,
        "ycck.jpg": cmyk[:transform] + b"\x02" + cmyk[transform + 1 :],
        "palette.png": encode(picture.quantize(16), "PNG"),
        "alpha.png": encode(translucent, "PNG"),
        "grey-alpha.png": encode(translucent.convert("LA"), "PNG"),
        "grey16.png": encode(deep, "PNG"),
        "lossless.webp": encode(translucent, "WEBP", lossless=True),
        "lossy.webp": encode(picture, "WEBP"),
        "plain.bmp": encode(picture, "BMP"),
        "plain.tiff": encode(picture, "TIFF"),
        "lzw.tiff": encode(picture, "TIFF", compression="tiff_lzw"),
        "animated.gif": encode(picture.quantize(16), "GIF", save_all=True, append_images=[Image.new("P", (19, 13))]),
    }
    for orientation in range(2, 9):
        exif = Image.Exif()
        exif[ORIENTATION] = orientation
        files[f"turned{orientation}.png"] = encode(picture, "PNG", exif=exif)
        if orientation == 6:
            files["turned6.jpg"] = encode(picture, "JPEG", exif=exif, optimize=True)
            webp = encode(picture, "WEBP", exif=exif, lossless=True)
            files["turned6.webp"] = with_exif_prefix(webp)
    return files


def rare_formats() -> dict[str, bytes]:
    """Forms of TIFF that need lowburn's own decoder, and PNM."""
    picture = scene(19, 13)
    grey = picture.convert("L")
    grey_alpha = Image.merge("LA", [grey, picture.getchannel("G").point(lambda level: level // 2 + 1)])
    return {
        "palette.tiff": encode(picture.quantize(16), "TIFF"),
        "palette-lzw.tiff": encode(picture.quantize(200), "TIFF", compression="tiff_lzw"),
        "grey-alpha.tiff": encode(grey_alpha, "TIFF"),
        "ycbcr-jpeg.tiff": encode(picture.convert("YCbCr"), "TIFF", compression="jpeg"),
        "float.tiff": encode(grey.convert("F"), "TIFF"),
        "fax3.tiff": encode(grey.convert("1"), "TIFF", compression="group3", strip_size=12),
        "fax3-reversed.tiff": encode(grey.convert("1"), "TIFF", compression="group3", tiffinfo={FILL_ORDER: 2}),
        "fax4-reversed.tiff": encode(grey.convert("1"), "TIFF", compression="group4", tiffinfo={FILL_ORDER: 2}),
        "colour.ppm": encode(picture, "PPM"),
        "grey.pgm": encode(grey, "PPM"),
        "bits.pbm": encode(grey.convert("1"), "PPM"),
    }


def large_photos() -> dict[str, bytes]:
    """50 megapixels in flat patches, which gzip shrinks to a few kilobytes."""
    picture = scene(5, 3).resize((8660, 5773), Image.Resampling.NEAREST)
    exif = Image.Exif()
    exif[ORIENTATION] = 6
    return {
        "progressive.jpg": encode(picture, "JPEG", progressive=True, quality=90),
        "restarts.jpg": encode(picture, "JPEG", optimize=True, subsampling="4:2:2", restart_marker_rows=7, exif=exif),
        "grey.jpg": encode(picture.convert("L"), "JPEG", optimize=True),
    }


def write() -> None:
    """Beside each picture goes the expected result, as a PNG whose name ends in `.expected`."""
    shutil.rmtree(FIXTURES, ignore_errors=True)

    def put(name: str, file: bytes, expected: Image.Image) -> None:
        path = FIXTURES / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(file)
        Path(f"{path}.expected").write_bytes(encode(Image.fromarray(np.asarray(expected)), "PNG", optimize=True))

    for name, file in formats().items():
        put(f"formats/{name}", file, upright_rgb(file))
    for name, file in rare_formats().items():
        put(f"rare/{name}", file, upright_rgb(file))
    for name, file in large_photos().items():
        put(f"large/{name}.gz", gzip.compress(file, mtime=0), evaluation_crop(upright_rgb(file), 32, 0.95, "bicubic"))
    for width, height, interpolation in [(97, 61, "bicubic"), (45, 150, "bilinear"), (9, 7, "bicubic")]:
        picture = scene(width, height)
        expected = evaluation_crop(picture, 24, 0.875, interpolation)
        put(f"centred/{width}x{height}-{interpolation}.png", encode(picture, "PNG"), expected)


def compare(folder: Path) -> None:
    """Prints, for each format, the worst mean and the largest difference in levels."""
    errors: dict[tuple[str, str], list[tuple[float, int, str]]] = defaultdict(list)
    for number, source in enumerate(json.loads((folder / "sources.json").read_text(encoding="utf-8"))):
        decoded = upright_rgb(Path(source).read_bytes())
        for stage, expected in [("decoded", decoded), ("centred", evaluation_crop(decoded, 224, 0.95, "bicubic"))]:
            ours: npt.NDArray[np.int16] = np.asarray(Image.open(folder / f"{number}-{stage}.png"), dtype=np.int16)
            difference = np.abs(ours - np.asarray(expected))
            errors[stage, str(Image.open(source).format)].append((difference.mean(), difference.max(), source))
    for (stage, kind), found in sorted(errors.items()):
        mean, _, source = max(found)
        largest = max(largest for _, largest, _ in found)
        print(f"{stage} {kind:5} {len(found):4} files: largest {largest:3}, worst mean {mean:.3f} ({source})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("write")
    commands.add_parser("compare").add_argument("folder", type=Path)
    arguments = parser.parse_args()
    if arguments.command == "write":
        write()
    else:
        compare(arguments.folder)
