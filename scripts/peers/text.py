"""TSDAE in sentence-transformers, as a benchmark peer. Prints one JSON line of each step's time and loss."""

import argparse
import csv
import json
import random
import time
from collections.abc import Iterator
from pathlib import Path

import torch
from nltk.tokenize import NLTKWordTokenizer
from nltk.tokenize.treebank import TreebankWordDetokenizer
from safetensors.torch import load_file
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.losses import DenoisingAutoEncoderLoss
from sentence_transformers.sentence_transformer.modules import Pooling, Transformer


def read_sentences(path: Path) -> list[str]:
    """The column `text` of a CSV file, or the lines of any other."""
    with path.open(encoding="utf-8", newline="") as file:
        rows = (row["text"] for row in csv.DictReader(file)) if path.suffix == ".csv" else file
        return [" ".join(row.split()) for row in rows if row.strip()]


def delete_words(text: str, rate: float) -> str:
    """The noise of DenoisingAutoEncoderDataset. Its `word_tokenize` would also need NLTK's data files."""
    words = NLTKWordTokenizer().tokenize(text)
    kept = [word for word in words if random.random() >= rate] or [random.choice(words)]
    return str(TreebankWordDetokenizer().detokenize(kept)) if rate > 0 else text


def batches(sentences: list[str], size: int) -> Iterator[list[str]]:
    while True:
        random.shuffle(sentences)
        yield from (sentences[start : start + size] for start in range(0, len(sentences), size))


def load_decoder(decoder: torch.nn.Module, path: Path) -> None:
    """Takes a BERT decoder's own weights from a model that lowburn saved, so that both sides start alike."""
    names = {
        "decoder.layer": "bert.encoder.layer",
        "decoder.head.dense": "cls.predictions.transform.dense",
        "decoder.head.norm": "cls.predictions.transform.LayerNorm",
        "decoder.head.bias": "cls.predictions.decoder.bias",
        ".value.": ".crossattention.self.value.",
        ".output.": ".crossattention.output.dense.",
        ".norm.": ".crossattention.output.LayerNorm.",
    }
    for name, weight in load_file(path).items():
        for ours, theirs in names.items():
            name = name.replace(ours, theirs)
        decoder.get_parameter(name).data.copy_(weight)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--max-tokens", type=int, default=128)
    parser.add_argument("--noise", type=float, default=0.6)
    parser.add_argument("--dropout", type=float, help="the model's own by default")
    parser.add_argument("--lr", type=float, default=3e-5)
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    flags = parser.parse_args()
    torch.set_num_threads(flags.threads)
    torch.manual_seed(flags.seed)
    random.seed(flags.seed)

    # SDPA is transformers' default attention, in the encoder and in the decoder.
    words = Transformer(flags.model, max_seq_length=flags.max_tokens)
    model = SentenceTransformer(modules=[words, Pooling(words.get_embedding_dimension(), "cls")], device="cpu")
    tsdae = DenoisingAutoEncoderLoss(model).to(flags.device).train()
    if (saved := Path(flags.model) / "tsdae_decoder.safetensors").is_file():
        load_decoder(tsdae.decoder, saved)
    if flags.dropout is not None:
        for module in tsdae.modules():
            if isinstance(module, torch.nn.Dropout):
                module.p = flags.dropout
    weights = list(tsdae.parameters())
    optimizer = torch.optim.AdamW(weights, lr=flags.lr, weight_decay=0.0, fused=True)

    seconds, losses, stream = [], [], batches(read_sentences(flags.data), flags.batch_size)
    for _ in range(flags.steps):
        start, clean = time.perf_counter(), next(stream)
        sides = [model.preprocess(texts) for texts in ([delete_words(text, flags.noise) for text in clean], clean)]
        features = [{k: v.to(flags.device) if torch.is_tensor(v) else v for k, v in side.items()} for side in sides]
        with torch.autocast(flags.device, torch.bfloat16, enabled=flags.precision == "bf16"):
            loss = tsdae(features, None)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
        seconds.append(time.perf_counter() - start)
    peak = torch.cuda.max_memory_reserved() if flags.device == "cuda" else None
    print(json.dumps({"seconds": seconds, "losses": losses, "peak_device_bytes": peak}))


if __name__ == "__main__":
    main()
