"""sentence-transformers' cached ranking loss, as a benchmark peer. Prints one JSON line of step times and losses."""

import argparse
import json
import random
import time
from pathlib import Path

import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.losses import CachedMultipleNegativesRankingLoss

MINI_BATCHES = [16, 32, 64, 128]
# The pairs that each of them is tried on.
TRIAL = 128


def differentiate(model: SentenceTransformer, rows: list[dict[str, str]], mini_batch: int) -> float:
    features = [model.preprocess([row[column] for row in rows]) for column in ("anchor", "positive")]
    loss = CachedMultipleNegativesRankingLoss(model, mini_batch_size=mini_batch)(features, None)
    loss.backward()
    return float(loss.item())


def best_mini_batch(model: SentenceTransformer, rows: list[dict[str, str]]) -> int:
    def seconds(mini_batch: int) -> float:
        start = time.perf_counter()
        differentiate(model, rows[:TRIAL], mini_batch)
        model.zero_grad()
        return time.perf_counter() - start

    seconds(MINI_BATCHES[0])
    return min(MINI_BATCHES, key=seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="JSON Lines with `anchor` and `positive`")
    parser.add_argument("--model", required=True)
    parser.add_argument("--batch-size", type=int, default=4096)
    parser.add_argument("--mini-batch", type=int, help="by default the fastest, which is found before the timed steps")
    parser.add_argument("--max-tokens", type=int, default=128)
    parser.add_argument("--dropout", type=float, help="the model's own by default")
    parser.add_argument("--steps", type=int, default=1)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    flags = parser.parse_args()
    torch.set_num_threads(flags.threads)
    torch.manual_seed(0)

    model = SentenceTransformer(flags.model, device="cpu").train()
    model.max_seq_length = flags.max_tokens
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout) and flags.dropout is not None:
            module.p = flags.dropout
    rows = [json.loads(line) for line in flags.data.read_text(encoding="utf-8").splitlines()]
    random.Random(0).shuffle(rows)
    mini_batch = flags.mini_batch or best_mini_batch(model, rows)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-5, weight_decay=0.0, fused=True)

    seconds, losses = [], []
    for _ in range(flags.steps):
        start = time.perf_counter()
        losses.append(differentiate(model, rows[: flags.batch_size], mini_batch))
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        seconds.append(time.perf_counter() - start)
    print(json.dumps({"seconds": seconds, "losses": losses, "mini_batch": mini_batch}))


if __name__ == "__main__":
    main()
