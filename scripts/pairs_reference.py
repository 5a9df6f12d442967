"""sentence-transformers as the outside reference for training on pairs.

python scripts/pairs_reference.py fixtures                       rewrites the rows and figures that the tests read
python scripts/pairs_reference.py cosent MODEL TRAIN.csv DEV.csv  one epoch with lowburn's defaults; prints Spearman
"""

import csv
import json
import random
import sys
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from scipy.stats import spearmanr
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import evaluation, losses

FIXTURES = Path(__file__).parent.parent / "crates/train/tests/fixtures"
WORDS = "the captain mends small net near shore teacher reads a letter in library yes".split()
ROWS = 30
PROMPTS = ["read: ", "the net: "]


def write_rows(path: Path, header: list[str], rows: list[list[Any]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([header, *rows])


def retrieval(model: SentenceTransformer, columns: list[list[str]]) -> dict[str, float]:
    queries = {str(row): text for row, text in enumerate(columns[0])}
    corpus = {text: text for column in columns[1:] for text in column}
    relevant = {str(row): {text} for row, text in enumerate(columns[1])}
    scores = evaluation.InformationRetrievalEvaluator(queries, corpus, relevant, write_csv=False)(model)
    return {name: float(scores[f"cosine_{name}"]) for name in ["ndcg@10", "mrr@10", "recall@1", "recall@10"]}


def autocast_error(model: SentenceTransformer, columns: list[list[str]]) -> float:
    """How far the ranking loss's gradient under bf16 is from that in fp32."""

    def gradient(rounds: bool) -> torch.Tensor:
        model.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=rounds):
            loss = losses.MultipleNegativesRankingLoss(model)([model.preprocess(column) for column in columns], None)
        loss.backward()
        return torch.cat([weight.grad.flatten() for weight in model.parameters() if weight.grad is not None])

    exact = gradient(False)
    return float((gradient(True) - exact).norm() / exact.norm())


def fixtures() -> None:
    folder, draw = FIXTURES / "pairs", random.Random(0)
    folder.mkdir(exist_ok=True)
    anchors, negatives = ([" ".join(draw.choices(WORDS, k=draw.randint(4, 9))) for _ in range(ROWS)] for _ in "an")
    positives = [f"{anchor.split(' ', 2)[2]} {draw.choice(WORDS)} {draw.choice(WORDS)}" for anchor in anchors]
    scores = [draw.randint(0, 8) / 2 for _ in range(ROWS)]
    triplets = [[row, *texts] for row, texts in enumerate(zip(anchors, positives, negatives, strict=True))]
    write_rows(folder / "triplets.csv", ["id", "anchor", "positive", "negative"], triplets)
    scored = [list(row) for row in zip(anchors, positives, scores, strict=True)]
    write_rows(folder / "scored.csv", ["sentence1", "sentence2", "score"], scored)

    model = SentenceTransformer(str(FIXTURES / "text/roberta/model"), device="cpu").eval()
    ranking = losses.MultipleNegativesRankingLoss(model)
    columns = [anchors, positives, negatives]
    prompted = [[PROMPTS[place > 0] + text for text in column] for place, column in enumerate(columns)]
    cases = {
        "contrastive": (ranking, columns),
        "cosent": (losses.CoSENTLoss(model), columns[:2]),
        "matryoshka": (losses.MatryoshkaLoss(model, ranking, [16, 8, 3]), prompted),
    }
    expected: dict[str, Any] = {"retrieval": retrieval(model, columns)}
    for name, (loss, texts) in cases.items():
        model.zero_grad()
        value = loss([model.preprocess(column) for column in texts], torch.tensor(scores))
        value.backward()
        weights = model.transformers_model.named_parameters()
        gradients = {name: weight.grad for name, weight in weights if weight.grad is not None}
        save_file(gradients, folder / f"{name}.safetensors")
        expected[name] = value.item()
    expected["autocast_error"] = autocast_error(model, columns)
    (folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n", encoding="utf-8")


def cosent(name: str, train: str, dev: str) -> None:
    def read(path: str) -> list[list[str]]:
        with Path(path).open(encoding="utf-8", newline="") as file:
            return list(csv.reader(file))

    def spearman() -> float:
        first, second, scores = zip(*read(dev), strict=True)
        cosines = model.similarity_pairwise(model.encode(list(first)), model.encode(list(second)))
        return float(spearmanr(cosines, [float(score) for score in scores])[0])

    torch.manual_seed(0)
    model, rows = SentenceTransformer(name, device="cpu"), read(train)
    print(f"before: {spearman():.4f}", flush=True)
    random.Random(0).shuffle(rows)
    loss, optimizer = losses.CoSENTLoss(model), torch.optim.AdamW(model.parameters(), 3e-5, weight_decay=0, fused=True)
    model.train()
    for start in range(0, len(rows), 16):
        first, second, scores = zip(*rows[start : start + 16], strict=True)
        labels = torch.tensor([float(score) for score in scores])
        loss([model.preprocess(list(first)), model.preprocess(list(second))], labels).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
    print(f"after: {spearman():.4f}")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["fixtures"]:
            fixtures()
        case ["cosent", name, train, dev]:
            cosent(name, train, dev)
        case _:
            sys.exit(__doc__)
