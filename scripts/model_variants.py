"""The less usual settings of models, as sentence-transformers and timm read and write them.

python scripts/model_variants.py [LOWBURN]    rewrites the figures that the tests read. Given the program, it also
                                              checks that sentence-transformers embeds alike with each one's export
"""

import io
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import sentencepiece
import timm
import torch
from safetensors.torch import load_file, save_file
from sentence_transformers import SentenceTransformer
from timm.models._hub import save_config_for_hf

from text_reference import CLEAN, FIXTURES, TOLERANCE, write_json

VARIANTS = FIXTURES.parent / "variants"
REGISTRY = Path(__file__).parent.parent / "crates/models/tests/fixtures/timm-registry.json"
TEXTS = [*CLEAN[1:4], "ΟΔΟΣ  the <mask> net [MASK] ``ﬁsh''"]
SETTINGS, TOKENIZER = "sentence_bert_config.json", "tokenizer_config.json"
TOP = "config_sentence_transformers.json"
LEFT = {"direction": "Left", "max_length": 8, "strategy": "LongestFirst", "stride": 0}
# Each variant is a tiny model, the files of the folder `variants/NAME`, and a JSON merge patch for some files.
EDITS: dict[str, tuple[str, dict[str, Any]]] = {
    "prompt-left-out": (
        "distilbert",
        {TOP: {"default_prompt_name": None}, "1_Pooling/config.json": {"include_prompt": False}},
    ),
    "truncated": ("roberta", {TOP: {"truncate_dim": 8}}),
    "processing": ("roberta", {SETTINGS: {"processing_kwargs": {"text": {"max_length": 7}}, "query_length": 5}}),
    "arguments": (
        "roberta",
        {
            SETTINGS: {
                "max_seq_length": 50,
                "tokenizer_args": {"model_max_length": 9, "add_prefix_space": True},
                "config_args": {"layer_norm_eps": 0.1},
            }
        },
    ),
    "older-name": ("mpnet", {SETTINGS: None, "sentence_roberta_config.json": {"max_seq_length": 6}}),
    "cut-left": ("distilbert", {SETTINGS: {"max_seq_length": 8}, TOKENIZER: {"truncation_side": "left"}}),
    "cut-left-in-file": ("xlm-roberta", {SETTINGS: {"max_seq_length": 8}, "tokenizer.json": {"truncation": LEFT}}),
    "prefix-space": ("roberta", {TOKENIZER: {"add_prefix_space": True}}),
    "case-unstated": (
        "format-1",
        {TOKENIZER: {"do_lower_case": None}, "tokenizer.json": {"normalizer": {"lowercase": False}}},
    ),
    "extra-normalizer": ("roberta", {"tokenizer.json": {"normalizer": {"type": "Lowercase"}}}),
    "own-class": ("xlm-roberta", {TOKENIZER: {"tokenizer_class": None}}),
    "lowercase": ("roberta", {SETTINGS: {"do_lower_case": True}}),
    "lowercase-specials": ("distilbert", {SETTINGS: {"do_lower_case": True}}),
    "added-token": ("roberta", {TOKENIZER: {"added_tokens_decoder": {"4": {"content": "<mask>", "lstrip": True}}}}),
    "split-specials": ("roberta", {TOKENIZER: {"split_special_tokens": True}}),
    "no-bias": ("xlm-roberta", {"2_Dense/config.json": {"bias": False}}),
    "shards": ("mpnet", {"model.safetensors": None}),
    "pytorch-shards": ("distilbert", {"model.safetensors": None}),
    "pieces-xlm-roberta": ("xlm-roberta", {"tokenizer.json": None, TOKENIZER: None}),
    "pieces-camembert": ("xlm-roberta", {"tokenizer.json": None, TOKENIZER: {"tokenizer_class": "CamembertTokenizer"}}),
    "pieces-albert": ("format-1", {"tokenizer.json": None, TOKENIZER: {"tokenizer_class": "AlbertTokenizer"}}),
}


def patched(content: Any, patch: Any) -> Any:
    if not isinstance(patch, dict):
        return patch
    content = content if isinstance(content, dict) else {}
    kept = {key: value for key, value in content.items() if key not in patch}
    return kept | {key: patched(content.get(key), value) for key, value in patch.items() if value is not None}


def build(name: str, folder: Path) -> None:
    base, patches = EDITS[name]
    shutil.copytree(FIXTURES / base / "model", folder)
    for file, patch in patches.items():
        path = folder / file
        if patch is None:
            path.unlink()
        else:
            write_json(path, patched(json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}, patch))
    if (VARIANTS / name).is_dir():
        shutil.copytree(VARIANTS / name, folder, dirs_exist_ok=True)


def own_file(variant: str, name: str) -> Path:
    path = VARIANTS / variant / name
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def write_shards(variant: str, stem: str, extension: str) -> None:
    weights = load_file(FIXTURES / EDITS[variant][0] / "model/model.safetensors")
    shard_of = {name: f"{stem}-0000{1 + place % 2}-of-00002.{extension}" for place, name in enumerate(weights)}
    for shard in set(shard_of.values()):
        tensors = {name: weight.clone() for name, weight in weights.items() if shard_of[name] == shard}
        if extension == "bin":
            torch.save(tensors, own_file(variant, shard))
        else:
            save_file(tensors, own_file(variant, shard), {"format": "pt"})
    write_json(own_file(variant, f"{stem}.{extension}.index.json"), {"metadata": {}, "weight_map": shard_of})


def write_pieces(path: Path, **options: Any) -> None:
    """A unigram model with a small map of characters, where the usual one has 240 kB."""
    model, rules = io.BytesIO(), Path("rules.tsv")
    rules.write_text("FB01\t66 69\n3A3\t73\n21\t2E\n")
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CLEAN[:3]),
        model_writer=model,
        vocab_size=52,
        hard_vocab_limit=False,
        normalization_rule_tsv=str(rules),
        minloglevel=2,
        **options,
    )
    rules.unlink()
    path.write_bytes(model.getvalue())


def write_files() -> None:
    shutil.rmtree(VARIANTS, ignore_errors=True)
    dense = load_file(FIXTURES / "xlm-roberta/model/2_Dense/model.safetensors")
    save_file({"linear.weight": dense["linear.weight"]}, own_file("no-bias", "2_Dense/model.safetensors"))
    write_shards("shards", "model", "safetensors")
    write_shards("pytorch-shards", "pytorch_model", "bin")
    for variant in ("pieces-xlm-roberta", "pieces-camembert"):
        write_pieces(own_file(variant, "sentencepiece.bpe.model"))
    albert = {"pad_id": 0, "unk_id": 1, "bos_id": -1, "eos_id": -1, "control_symbols": ["[CLS]", "[SEP]", "[MASK]"]}
    write_pieces(own_file("pieces-albert", "spiece.model"), **albert)


def export_error(lowburn: str, folder: Path, model: SentenceTransformer) -> float:
    """How far the export of unchanged weights is from `model`, with a Dense module read as version 2 reads it."""
    lines, run = folder.with_suffix(".txt"), folder.with_suffix(".run")
    lines.write_text("\n".join(TEXTS), encoding="utf-8")
    step = "--lr 0 --optimizer sgd --max-tokens 8 --max-steps 1 --no-eval --device cpu".split()
    command = [lowburn, "train", "text", "--model", str(folder), "--data", str(lines), "--out", str(run), *step]
    subprocess.run(command, check=True, capture_output=True)
    for weights in run.glob("model/*_Dense/model.safetensors"):
        weights.unlink()
    export = SentenceTransformer(str(run / "model"), device="cpu")
    pairs = [(model.encode(TEXTS), export.encode(TEXTS)), (model.encode_query(TEXTS), export.encode_query(TEXTS))]
    return max(float(np.abs(before - after).max()) for before, after in pairs)


def text_variants(lowburn: str | None) -> bool:
    write_files()
    variants, agree = {}, True
    with tempfile.TemporaryDirectory() as scratch:
        for name, (base, patches) in EDITS.items():
            build(name, Path(scratch) / name)
            model = SentenceTransformer(str(Path(scratch) / name), device="cpu")
            embeddings = model.encode(TEXTS).astype(float).round(6).tolist()
            variants[name] = {"base": base, "patches": patches, "embeddings": embeddings}
            if lowburn:
                error = export_error(lowburn, Path(scratch) / name, model)
                print(f"{name}: the export differs by {error:.1e}")
                agree &= error < TOLERANCE
    write_json(VARIANTS / "text.json", {"texts": TEXTS, "variants": variants})
    return agree


def timm_config(model_config: dict[str, Any], **arguments: Any) -> Any:
    with torch.device("meta"):
        model = timm.create_model("resnet18", num_classes=3, **arguments)
    with tempfile.TemporaryDirectory() as scratch:
        save_config_for_hf(model, f"{scratch}/config.json", model_config=model_config)
        return json.loads(Path(scratch, "config.json").read_text())


def timm_variants() -> None:
    names = ["cat", "dog", "eel"]
    configs = {
        "plain": timm_config({}, drop_rate=0.2, zero_init_last=False, output_stride=32),
        "list": timm_config({"label_names": names}),
        "map": timm_config({"label_names": {2: "eel", 0: "cat"}}),
        "inner": timm_config({"pretrained_cfg": {"label_names": names, "num_classes": 3}}),
        "global_pool": timm_config({}, global_pool="max"),
        "in_chans": timm_config({}, in_chans=1),
        "output_stride": timm_config({}, output_stride=16),
    }
    write_json(VARIANTS / "timm.json", configs)

    registry = {}
    for architecture in ("resnet18", "resnet34", "resnet50", "resnet101"):
        for name in [architecture, *timm.list_pretrained(f"{architecture}.*_in1k")]:
            config = timm.get_pretrained_cfg(name).to_dict()
            keys = ("input_size", "crop_pct", "interpolation", "mean", "std")
            registry[name] = {"id": config["hf_hub_id"], "input": {key: config[key] for key in keys}}
    write_json(REGISTRY, registry)


if __name__ == "__main__":
    agree = text_variants(sys.argv[1] if sys.argv[1:] else None)
    timm_variants()
    sys.exit(not agree)
