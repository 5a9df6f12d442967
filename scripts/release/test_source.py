"""The two ways to build lowburn outside its workspace. Each compiles Burn."""

import re
import shutil
from pathlib import Path

from toolchain import CARGO, ROOT, TARGET, run
from trial import fresh_environment


def test_pip_builds_the_last_commit_from_its_url(tmp_path: Path) -> None:
    programs = fresh_environment(tmp_path / "environment")
    url = f"git+{ROOT.as_uri()}@{run('git', 'rev-parse', 'HEAD', capture=True).strip()}"
    run(programs / "python", "-m", "pip", "install", "--quiet", url, CARGO_TARGET_DIR=str(TARGET / "from-source"))
    code = "import lowburn; assert lowburn.train('text', max_steps=1, no_eval=True).finished"
    run(programs / "python", "-c", code, cwd=tmp_path, LOWBURN_CACHE="cache")


def test_a_crate_builds_with_cuda_from_the_readmes_lines_alone(tmp_path: Path) -> None:
    (lines,) = re.findall(r"```toml\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"), re.DOTALL)
    package = '[package]\nname = "own"\nedition = "2024"\n\n'
    (tmp_path / "Cargo.toml").write_text(package + lines.replace('"lowburn/', f'"{ROOT.as_posix()}/'), encoding="utf-8")
    (tmp_path / "src").mkdir()
    shutil.copy(ROOT / "crates/train/examples/own_model.rs", tmp_path / "src/main.rs")
    run(CARGO, "build", cwd=tmp_path, CARGO_TARGET_DIR=str(TARGET / "from-source"), CARGO_PROFILE_DEV_DEBUG="0")
