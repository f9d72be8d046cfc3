"""The parts of the manual that need Python. `tests/it/manual.rs` runs the others."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.MULTILINE | re.DOTALL)


def test_the_commands_of_the_guide_to_plugins(tmp_path):
    shutil.copytree(ROOT / "examples" / "plugins", tmp_path, dirs_exist_ok=True)
    # The example crate is a member of the workspace, so its binary is built and its tests are run with lowtide's.
    lines = "".join(blocks("plugins.md", "sh")).replace("cargo run --", "stash").splitlines()
    script = "\n".join(line for line in lines if "cargo test" not in line)
    path = f"{Path(os.environ['LOWTIDE_BIN']).parent}{os.pathsep}{os.environ['PATH']}"
    output = subprocess.check_output(["sh", "-exc", script], cwd=tmp_path, env={**os.environ, "PATH": path}, text=True)
    for claim in ["y: rewritten by log-softmax", "1.25 MiB", "h waits for logits", "stashed"]:
        assert claim in output


def test_graph_files_from_python(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (script,) = (block for block in blocks("pytorch.md", "python") if "lowtide.optimize" in block)
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "python")}
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment, text=True)
    *_, difference = output.split()
    assert float(difference) < 1e-4
