"""The Windows program, under Wine."""

import json
import shutil
import signal
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import wine
from platforms import WINDOWS
from toolchain import ROOT
from trial import JOBS, Lowburn, assert_same_gradient, finish, released

LONG_JOB = f"train text {JOBS['text']} --no-eval --max-steps 40"
MODEL = ROOT / "crates/train/tests/fixtures/text/mpnet/model"
COMMIT = "1" * 40


@pytest.fixture
def lowburn(tmp_path: Path) -> Lowburn:
    wine.prepare()
    return Lowburn(["wine", released(WINDOWS)], tmp_path, dict(wine.VARIABLES))


@pytest.mark.parametrize("task", JOBS)
def test_the_first_gradient_agrees(task: str, lowburn: Lowburn) -> None:
    assert_same_gradient(lowburn, task)


@pytest.mark.parametrize(
    "job", [*(f"{task} {flags}" for task, flags in JOBS.items()), f"text {JOBS['text']} --spill ."]
)
def test_a_run_at_its_minimum_stays_inside_it(job: str, lowburn: Lowburn) -> None:
    printed = lowburn.run(f"plan {job} --json")
    minimum = json.loads(printed[printed.index("{\n") :])["minimum_bytes"]
    lowburn.run(f"train {job} --epochs 2 --memory {minimum}B --out run")
    peak = lowburn.summary("run")["memory"]["peak_bytes"]
    print(f"\n{job.split()[0]}{' with --spill' * ('--spill' in job)}: {peak >> 20} MiB of {minimum >> 20} MiB")
    assert 0 < peak <= minimum and (lowburn.folder / "run/report.html").is_file()


def test_a_run_that_is_stopped_in_any_way_resumes_to_the_same_weights(lowburn: Lowburn) -> None:
    pressed = lowburn.stepping(LONG_JOB, "ctrl-c")
    # Wine turns it into the console's event.
    pressed.send_signal(signal.SIGINT)
    assert "Saved." in finish(pressed, 130)

    by_python = Lowburn(lowburn.program, lowburn.folder, lowburn.variables | {"LOWBURN_STOP_WITH_STDIN": "1"})
    assert "Saved." in finish(by_python.stepping(LONG_JOB, "closed"), 130)

    killed = lowburn.stepping(f"{LONG_JOB} --checkpoint-every 1", "killed")
    killed.kill()
    finish(killed, -signal.SIGKILL)

    lowburn.run(f"{LONG_JOB} --out whole")
    expected = (lowburn.folder / "whole/model/model.safetensors").read_bytes()
    for run in ["ctrl-c", "closed", "killed"]:
        assert "Resuming after step" in lowburn.run(f"train text --resume --checkpoint-every 99 --out {run}")
        assert (lowburn.folder / run / "model/model.safetensors").read_bytes() == expected, run


def test_a_second_run_is_kept_out_of_a_folder_in_use(lowburn: Lowburn) -> None:
    with lowburn.stepping(f"{LONG_JOB} --max-steps 100000", "run") as first:
        try:
            assert "another" in lowburn.run("train text --resume --out run", code=1)
        finally:
            first.kill()


def test_paths_may_be_long_and_in_any_script(lowburn: Lowburn) -> None:
    """Wine cannot resolve a path in --data that has over 260 characters, so there only the files are that long."""
    deep, long_name = "\\".join(["José's 数据 Ω" + "x" * 50] * 5), "ñ " + "x" * 240
    for shade, label in enumerate(["café", "猫"]):
        (lowburn.folder / "фото" / label).mkdir(parents=True)
        for number in range(4):
            picture = b"P6 8 8 255\n" + bytes([200 * shade, number, 9]) * 64
            (lowburn.folder / "фото" / label / f"{long_name}{number}.ppm").write_bytes(picture)
    lowburn.variables["LOWBURN_CACHE"] = f"{deep}\\cache"
    job = f"train image {JOBS['image']} --data фото --image-size 8 --optimizer sgd --no-eval --epochs 1"
    lowburn.run(job, "--spill", deep, "--out", f"{deep}\\run")
    lowburn.run("train image --resume --epochs 2", "--out", f"{deep}\\run")
    lowburn.run("predict", f"{deep}\\run", "--data", "фото\\*", "--out", f"{deep}\\labels.csv")
    rows = (lowburn.folder / deep.replace("\\", "/") / "labels.csv").read_text(encoding="utf-8").splitlines()[1:]
    assert len(rows) == 8 and f"猫\\{long_name}3.ppm" in rows[-1]


class Hub(BaseHTTPRequestHandler):
    """Serves one model's folder under any name and revision."""

    def do_GET(self) -> None:
        file = MODEL / self.path.split("/resolve/")[1].split("/", 1)[1]
        body = file.read_bytes() if file.is_file() else b""
        self.send_response(200 if file.is_file() else 404)
        self.send_header("X-Repo-Commit", COMMIT)
        if not file.is_file():
            self.send_header("X-Error-Code", "EntryNotFound")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, format: str, *arguments: object) -> None:
        pass


@pytest.fixture
def hub() -> Iterator[str]:
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_model_comes_from_the_hub_then_from_either_cache(lowburn: Lowburn, hub: str) -> None:
    (lowburn.folder / "lines.txt").write_bytes(b"A first line\r\nand a second\r\n")

    def embeddings(model: str) -> bytes:
        lowburn.run(f"predict {model} --data lines.txt --out embeddings.npy")
        return (lowburn.folder / "embeddings.npy").read_bytes()

    lowburn.variables |= {"HF_ENDPOINT": hub, "HF_HOME": "hf", "HF_HUB_CACHE": "hf\\hub", "HF_TOKEN": ""}
    lowburn.variables |= {"NO_PROXY": "127.0.0.1", "HF_HUB_OFFLINE": ""}
    downloaded = embeddings("somebody/tiny")
    lowburn.variables["HF_HUB_OFFLINE"] = "1"
    assert embeddings("somebody/tiny") == downloaded

    pythons = lowburn.folder / "hf/hub/models--somebody--other"
    shutil.copytree(MODEL, pythons / "snapshots" / COMMIT)
    (pythons / "refs").mkdir()
    (pythons / "refs/main").write_text(COMMIT)
    assert embeddings("somebody/other") == downloaded
