"""The package against the real program, on generated data. `cargo xtask dist` runs this on the installed wheel."""

import _thread
import contextlib
import io
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import lowburn

TEXT: dict[str, Any] = {"model": "scratch:bert-tiny", "batch_size": 2, "no_eval": True, "device": "cpu"}
IMAGE: dict[str, Any] = {"model": "scratch:resnet18", "image_size": 8, "optimizer": "sgd", "device": "cpu"}


@pytest.fixture(scope="module", autouse=True)
def data(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    """A working folder with `corpus.txt` and `photos`, one of which is empty."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("José 数据"))
        patch.setenv("LOWBURN_CACHE", str(Path("cache").absolute()))
        Path("corpus.txt").write_text("".join(f"The river floods on day {day} of the year.\n" for day in range(9)))
        for shade, label in enumerate(["=sum", "007"]):
            Path("photos", label).mkdir(parents=True)
            for number in range(3):
                pixel = bytes([200 * shade, 20 * number, 9])
                Path("photos", label, f"{number}.ppm").write_bytes(b"P6 8 8 255\n" + pixel * 64)
        Path("photos/007/empty.jpg").touch()
        yield


@pytest.fixture(scope="module")
def classifier() -> lowburn.Run:
    return lowburn.train("image", "photos", val=[Path("photos")], batch_size=4, epochs=1, strict=False, **IMAGE)


def wait_for(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def has_stepped(run: str) -> bool:
    log = Path(run, "metrics.jsonl")
    return log.exists() and log.stat().st_size > 0


def test_a_run_is_read_from_the_folder_that_the_program_chose(classifier: lowburn.Run) -> None:
    assert classifier.folder == Path("runs/image-1").absolute()
    assert (classifier.finished, classifier.steps, classifier.samples_seen) == (True, 2, 6)
    assert 0 < classifier.memory.peak_bytes <= classifier.memory.planned_bytes < classifier.memory.budget_bytes
    assert (classifier.model / "model.safetensors").is_file() and classifier.report.is_file()
    assert [row["step"] for row in classifier.metrics() if "loss" in row] == [1, 2]


def test_a_run_serves_as_a_model(classifier: lowburn.Run) -> None:
    scores = lowburn.evaluate(classifier, "photos", device="cpu")
    assert scores["loss"] == pytest.approx(classifier.eval["loss"], rel=1e-4)
    rows = lowburn.predict(classifier, ["photos/=sum", "photos/007"], top_k=2, device="cpu")
    assert len(rows) == 6
    for row in rows:
        assert {row["label"], row["label_2"]} == {"=sum", "007"}
        assert row["confidence"] + row["confidence_2"] == pytest.approx(1, abs=1e-3)


def test_check_lists_what_is_skipped_also_in_a_folder_that_looks_like_a_flag() -> None:
    shutil.copytree("photos", "--photos")
    census = lowburn.check("image", "--photos")
    assert (census.samples, census.classes) == (6, {"=sum": 3, "007": 3})
    assert [Path(sample.source).name for sample in census.skipped] == ["empty.jpg"]


def test_a_budget_that_is_too_small_is_an_answer_of_plan_and_an_error_of_train() -> None:
    plan = lowburn.plan("text", "corpus.txt", memory="8MiB", **TEXT)
    assert not plan.fits and plan.budget_bytes == 8 << 20
    assert lowburn.plan("text", "corpus.txt", memory=plan.minimum_bytes, **TEXT).fits
    with pytest.raises(lowburn.DoesNotFit, match="^the job does not fit in 8 MiB") as refusal:
        lowburn.train("text", "corpus.txt", memory="8MiB", **TEXT)
    assert refusal.value.minimum == f"{plan.minimum_bytes >> 20}MiB"


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"epocs": 2}, "similar argument exists: '--epochs'"),
        ({"lr": -1}, "--lr"),
        ({"eval": False}, "pass no_eval=True"),
        ({"epochs": False}, "not a switch"),
        ({"val": []}, "empty list"),
    ],
)
def test_a_wrong_keyword_is_refused(flags: dict[str, Any], words: str) -> None:
    with pytest.raises(lowburn.UsageError, match=words) as refusal:
        lowburn.plan("image", "photos", **IMAGE, **flags)
    assert "Usage:" not in str(refusal.value)


def test_a_failure_names_its_file() -> None:
    with pytest.raises(lowburn.Error, match="absent") as failure:
        lowburn.check("image", "absent")
    assert type(failure.value) is lowburn.Error


def test_encode_gives_a_row_for_each_sentence_whatever_it_holds() -> None:
    def encode(sentences: Any, **flags: Any) -> Any:
        return lowburn.encode("scratch:bert-tiny", sentences, device="cpu", **flags)

    sentences = ["", "two\nlines", 'São "Paulo", 東京\u2028', "NaN", "two"]
    embeddings = encode(iter(sentences))
    assert embeddings.dtype == np.float32 and len(embeddings) == len(np.unique(embeddings, axis=0)) == 5
    Path("lines.txt").write_text("NaN\ntwo\n")
    rows = lowburn.predict("scratch:bert-tiny", "lines.txt", device="cpu")
    np.testing.assert_allclose(embeddings[3:], [row["embedding"] for row in rows], atol=1e-5)
    np.testing.assert_allclose(encode(""), embeddings[0], atol=1e-5)
    assert encode([]).shape == (0, embeddings.shape[1])
    with pytest.raises(TypeError, match="sentence 2 is nan"):
        encode(["a", float("nan")])
    with pytest.raises(lowburn.Error, match="leave out"):
        encode(sentences, max_samples=2)


def test_a_notebook_gets_one_line_that_is_rewritten(monkeypatch: pytest.MonkeyPatch) -> None:
    def shown(out: str, quiet: bool = False) -> str:
        with contextlib.redirect_stderr(io.StringIO()) as cell:
            lowburn.train("text", "corpus.txt", max_steps=1, out=out, quiet=quiet, **TEXT)
        return cell.getvalue()

    assert "\n2/2 sentences" in shown("logged")
    monkeypatch.setitem(sys.modules, "ipykernel", sys)
    assert "\r2/2 sentences" in shown("live")
    assert shown("quiet", quiet=True) == ""


def test_an_interrupt_that_reaches_only_python_saves_and_the_run_resumes() -> None:
    def press_stop() -> None:
        wait_for(lambda: has_stepped("stopped"))
        _thread.interrupt_main()

    # A shell starts background jobs with Ctrl-C ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=press_stop, daemon=True).start()
    with pytest.raises(lowburn.Interrupted) as stop:
        lowburn.train("text", "corpus.txt", max_steps=500, out="stopped", **TEXT)
    assert stop.value.folder == Path("stopped").absolute()
    saved = lowburn.Run.open("stopped")
    assert not saved.finished and 0 < saved.steps < 500
    resumed = lowburn.train("text", resume=True, out=saved, max_steps=saved.steps + 1)
    assert resumed.finished and len(resumed.metrics()) == saved.steps + 1


def test_a_run_saves_and_ends_when_python_is_killed() -> None:
    code = f"import lowburn; lowburn.train('text', 'corpus.txt', max_steps=500, out='orphan', **{TEXT})"
    with subprocess.Popen([sys.executable, "-c", code]) as python:
        wait_for(lambda: has_stepped("orphan"))
        python.kill()
    wait_for(Path("orphan/report.html").exists)
    assert not lowburn.Run.open("orphan").finished


def test_the_program_is_found_without_the_environment_being_active() -> None:
    words = [sys.executable, "-m", "lowburn", "doctor", "--json", "--device", "cpu"]
    printed = subprocess.run(words, env={**os.environ, "PATH": ""}, capture_output=True, check=True).stdout
    assert json.loads(printed)["devices"][0]["usable"]


def test_train_is_refused_in_several_processes(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "2")
    with pytest.raises(lowburn.UsageError, match="lowburn.command"):
        lowburn.train("text", "corpus.txt", **TEXT)
