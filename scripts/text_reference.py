"""sentence-transformers as the outside reference for the text task.

python scripts/text_reference.py fixtures                  rewrites the tiny models and figures that the tests read
python scripts/text_reference.py cases FOLDER MODEL...     writes such figures for real models; run the agreement tests
                                                           on them with LOWBURN_TEXT_CASES=FOLDER
python scripts/text_reference.py compare LOWBURN MODEL...  checks the program's embeddings, before and after training
"""

import json
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers
import torch
import transformers
from safetensors.torch import save_file
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.losses import DenoisingAutoEncoderLoss
from sentence_transformers.sentence_transformer.modules import Dense, Normalize, Pooling, Transformer

FIXTURES = Path(__file__).parent.parent / "crates/train/tests/fixtures/text"
TOLERANCE = 1e-4
CLEAN = [
    "Yes",
    "The captain mends the small net near the shore, and doesn't sleep.",
    "O Sr. José não pagou R$ 3,14 às CRIANÇAS!",
    "猫が好き 🙂 ok",
    " ".join(["The teacher reads a letter in the library."] * 70),
]
NOISY = ["Yes", "captain the net, does", "Sr. não 3,14", "猫 ok", "reads letter the. " * 9 + "a"]
WIDTH, POSITIONS = 16, 112
# Weights far larger than a real model starts with, so that every term shows in the result.
SIZES = {"max_position_embeddings": POSITIONS, "initializer_range": 0.3}
BERT = SIZES | {"hidden_size": WIDTH, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2}
ANGLED = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
# lowburn's names for the weights that only the decoder has.
OWN_NAMES = {
    "crossattention.self.value": "value",
    "crossattention.output.dense": "output",
    "crossattention.output.LayerNorm": "norm",
    "cls.predictions.transform.dense": "head.dense",
    "cls.predictions.transform.LayerNorm": "head.norm",
    "cls.predictions": "head",
    "lm_head.dense": "head.dense",
    "lm_head.layer_norm": "head.norm",
    "lm_head": "head",
}


def write_json(path: Path, content: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content, ensure_ascii=False) + "\n", encoding="utf-8")


def open_model(name: str) -> SentenceTransformer:
    """As lowburn opens it: a bare transformer gets CLS pooling."""
    if transformers.utils.cached_file(name, "modules.json", _raise_exceptions_for_missing_entries=False):
        return SentenceTransformer(name, device="cpu")
    words = Transformer(name)
    return SentenceTransformer(modules=[words, Pooling(words.get_embedding_dimension(), "cls")], device="cpu")


def write_case(folder: Path, name: str) -> None:
    """What sentence-transformers makes of the model `name`: ids, embeddings, and where it can, TSDAE's gradients."""
    model = open_model(name).eval()
    prompt = model.prompts.get(model.default_prompt_name) or ""
    expected = {
        "model": "model" if Path(name).parent == folder else name,
        "clean": CLEAN,
        "ids": [model.preprocess([prompt + text])["input_ids"][0].tolist() for text in CLEAN],
        "embeddings": model.encode(CLEAN).astype(float).round(7).tolist(),
    }
    folder.mkdir(parents=True, exist_ok=True)
    if model.transformers_model.config.model_type not in ("distilbert", "mpnet") and folder.name != "format-1":
        expected |= {"noisy": NOISY, "loss": write_gradients(folder, model)}
    write_json(folder / "expected.json", expected)


def write_gradients(folder: Path, model: SentenceTransformer) -> float:
    torch.manual_seed(0)
    tsdae = DenoisingAutoEncoderLoss(model).eval()
    loss = tsdae([model.preprocess(NOISY), model.preprocess(CLEAN)], None)
    loss.backward()
    own = {}
    for name, weight in tsdae.decoder.named_parameters(remove_duplicate=False):
        module, _, kind = name.rpartition(".")
        for theirs, ours in OWN_NAMES.items():
            if module.endswith(theirs):
                layer = f"layer.{module.split('.')[3]}." if "crossattention" in theirs else ""
                own[f"decoder.{layer}{ours}.{kind}"] = weight
    weights = dict(model.transformers_model.named_parameters()) | own
    for place, module in enumerate(model):
        if isinstance(module, Dense):
            weights |= {f"{place}_Dense.{name}": weight for name, weight in module.named_parameters()}
    save_file({name: weight.detach() for name, weight in own.items()}, folder / "decoder.safetensors")
    gradients = {name: weight.grad for name, weight in weights.items() if weight.grad is not None}
    save_file(gradients, folder / "gradients.safetensors")
    return float(loss.detach())


def randomised(model: Any) -> Any:
    """Biases and norms start as constants, which would hide a mix-up."""
    with torch.no_grad():
        for weight in model.parameters():
            if weight.dim() == 1:
                weight += 0.2 * torch.randn_like(weight)
    return model


def word_pieces(specials: list[str]) -> list[str]:
    words = "the captain mend small net near shore and does sleep teacher read letter in library yes".split()
    letters = "abcdefghijklmnopqrstuvwxyz"
    return [*specials, *words, *letters, *(f"##{letter}" for letter in letters), *".,!'$134猫", "##4", "The"]


def earlier_layout(folder: Path, switch: str, after: list[str], lowercase: bool = False) -> None:
    entries = [
        {"idx": place, "name": str(place), "path": f"{place}_{kind}" if place else ""}
        | {"type": f"sentence_transformers.models.{kind}"}
        for place, kind in enumerate(["Transformer", "Pooling", *after])
    ]
    write_json(folder / "modules.json", entries)
    write_json(folder / "sentence_bert_config.json", {"max_seq_length": 100, "do_lower_case": lowercase})
    pooling = {"word_embedding_dimension": WIDTH, "pooling_mode_mean_tokens": False, f"pooling_mode_{switch}": True}
    write_json(folder / "1_Pooling/config.json", pooling)


def make_bert(folder: Path) -> None:
    """As the first BERT was published: vocab.txt, and a masked language model in pytorch_model.bin with old names."""
    pieces = word_pieces(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"])
    config = transformers.BertConfig(vocab_size=len(pieces), **BERT)
    config.save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(pieces) + "\n", encoding="utf-8")
    write_json(folder / "tokenizer_config.json", {"do_lower_case": True})
    weights = randomised(transformers.BertForMaskedLM(config)).state_dict()
    old = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): w for name, w in weights.items()
    }
    torch.save(old, folder / "pytorch_model.bin")


def make_roberta(folder: Path) -> None:
    """Byte-level BPE, saved by the installed sentence-transformers in its own layout."""
    trained = tokenizers.ByteLevelBPETokenizer()
    trained.train_from_iterator(CLEAN, vocab_size=290, special_tokens=ANGLED, show_progress=False)
    pairs = json.loads(trained.to_str())["model"]
    tokenizer = transformers.RobertaTokenizer(vocab=pairs["vocab"], merges=[tuple(pair) for pair in pairs["merges"]])
    config = transformers.RobertaConfig(vocab_size=len(tokenizer), type_vocab_size=1, layer_norm_eps=1e-5, **BERT)
    with tempfile.TemporaryDirectory() as bare:
        randomised(transformers.RobertaModel(config)).save_pretrained(bare)
        tokenizer.save_pretrained(bare)
        modules = [Transformer(bare, max_seq_length=100), Pooling(WIDTH, "mean"), Normalize()]
        SentenceTransformer(modules=modules, device="cpu").save(str(folder), create_model_card=False)
    for path in folder.glob("*.json"):
        write_json(path, json.loads(path.read_text(encoding="utf-8")))


def make_xlm_roberta(folder: Path) -> None:
    """A unigram tokenizer, max pooling and a Dense module."""
    words = ["▁" + word for word in " ".join(CLEAN[:3] + NOISY[4:]).split()]
    counts = Counter(word[at : at + size] for word in words for size in (1, 2, 4) for at in range(len(word)))
    scored = [(piece, round(float(np.log(count / counts.total())), 4)) for piece, count in counts.most_common(120)]
    plain = tokenizers.Tokenizer(tokenizers.models.Unigram([(token, 0.0) for token in ANGLED] + scored, unk_id=3))
    plain.normalizer, plain.pre_tokenizer = tokenizers.normalizers.NFKC(), tokenizers.pre_tokenizers.Metaspace()
    plain.post_processor = tokenizers.processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    plain.add_special_tokens(ANGLED)
    config = transformers.XLMRobertaConfig(vocab_size=plain.get_vocab_size(), type_vocab_size=1, **BERT)
    randomised(transformers.XLMRobertaModel(config)).save_pretrained(folder)
    plain.save(str(folder / "tokenizer.json"), pretty=False)
    write_json(folder / "tokenizer_config.json", {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": "<pad>"})
    earlier_layout(folder, "max_tokens", ["Dense", "Normalize"], lowercase=True)
    (folder / "2_Dense").mkdir()
    Dense(WIDTH, WIDTH).save(str(folder / "2_Dense"))


def make_distilbert(folder: Path) -> None:
    """A cased vocabulary, weights in half precision, and a prompt."""
    pieces = word_pieces(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"])
    config = transformers.DistilBertConfig(
        vocab_size=len(pieces), dim=WIDTH, hidden_dim=24, n_layers=2, n_heads=4, **SIZES
    )
    config.save_pretrained(folder)
    weights = randomised(transformers.DistilBertForMaskedLM(config)).state_dict()
    save_file({name: weight.half() for name, weight in weights.items()}, folder / "model.safetensors", {"format": "pt"})
    write_json(folder / "config.json", config.to_diff_dict() | {"dtype": "float32"})
    (folder / "vocab.txt").write_text("\n".join(pieces) + "\n", encoding="utf-8")
    write_json(folder / "tokenizer_config.json", {"do_lower_case": False})
    earlier_layout(folder, "weightedmean_tokens", [])
    prompts = {"prompts": {"query": "read the "}, "default_prompt_name": "query"}
    write_json(folder / "config_sentence_transformers.json", prompts)


def make_mpnet(folder: Path) -> None:
    pieces = word_pieces([*ANGLED, "[UNK]"])
    randomised(transformers.MPNetModel(transformers.MPNetConfig(vocab_size=len(pieces), **BERT))).save_pretrained(
        folder
    )
    (folder / "vocab.txt").write_text("\n".join(pieces) + "\n", encoding="utf-8")
    earlier_layout(folder, "mean_sqrt_len_tokens", [])


def fixtures() -> None:
    for make in (make_bert, make_roberta, make_xlm_roberta, make_distilbert, make_mpnet):
        folder = FIXTURES / make.__name__.removeprefix("make_").replace("_", "-")
        shutil.rmtree(folder, ignore_errors=True)
        torch.manual_seed(0)
        make(folder / "model")
        write_case(folder, str(folder / "model"))
    # lowburn wrote this model, and it is never made again: later versions must keep opening it.
    if (FIXTURES / "format-1").exists():
        write_case(FIXTURES / "format-1", str(FIXTURES / "format-1/model"))


def compare(lowburn: str, name: str) -> bool:
    """Whether both embed alike with the model `name`, and with what a step of training exports from it."""
    errors = []
    with tempfile.TemporaryDirectory() as scratch:
        lines, run, out = (str(Path(scratch) / part) for part in ("lines.txt", "run", "out.npy"))
        Path(lines).write_text("\n".join(CLEAN), encoding="utf-8")
        train = ["train", "text", "--model", name, "--max-steps", "1", "--max-tokens", "16", "--no-eval", "--out", run]
        subprocess.run(
            [lowburn, *train, "--data", lines, "--split", "lines", "--optimizer", "sgd", "--lr", "0.01"], check=True
        )
        for model in [f"{run}/model"] if name.startswith("scratch:") else [name, f"{run}/model"]:
            subprocess.run([lowburn, "predict", model, "--data", lines, "--out", out], check=True)
            errors.append(float(np.abs(np.load(out) - open_model(model).encode(CLEAN)).max()))
    print(f"{name}: the largest differences are", " and ".join(f"{error:.1e}" for error in errors))
    return max(errors) < TOLERANCE


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["fixtures"]:
            fixtures()
        case ["cases", folder, *names]:
            for name in names:
                write_case(Path(folder) / Path(name).name, name)
        case ["compare", lowburn, *names]:
            sys.exit(not all([compare(lowburn, name) for name in names]))
        case _:
            sys.exit(__doc__)
