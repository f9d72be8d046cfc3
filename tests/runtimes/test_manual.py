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


def follow(page, crate, folder):
    shutil.copytree(ROOT / "examples" / "plugins", folder, dirs_exist_ok=True)
    # The example crates are members of the workspace, so their binaries are built and their tests run with lowtide's.
    lines = "".join(blocks(page, "sh")).replace("cargo run --", crate).splitlines()
    script = "\n".join(line for line in lines if "cargo test" not in line)
    path = f"{Path(os.environ['LOWTIDE_BIN']).parent}{os.pathsep}{os.environ['PATH']}"
    return subprocess.check_output(["sh", "-exc", script], cwd=folder, env={**os.environ, "PATH": path}, text=True)


def test_the_commands_of_the_guide_to_plugins(tmp_path):
    output = follow("plugins.md", "stash", tmp_path)
    for claim in ["y: rewritten by log-softmax", "1.25 MiB", "h: holds 262144 bytes", "h waits for logits", "stashed"]:
        assert claim in output


def test_the_commands_of_the_guide_to_back_ends(tmp_path):
    output = follow("backends.md", "wren", tmp_path)
    for claim in ["288 KiB", "in cycles", "5 moves added", "1 node repeated", "results are proved the same"]:
        assert claim in output
    assert int(re.search(r"WREN_MAIN_BYTES (\d+)", output)[1]) <= 256 * 1024
    assert re.findall(r'{"(\w+)", "main", \d+, 1}', output) == ["skip", "sum", "y"]
    subprocess.run(["cc", "-fsyntax-only", tmp_path / "wren" / "plan.h"], check=True)


def test_graph_files_from_python(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (script,) = (block for block in blocks("pytorch.md", "python") if "lowtide.optimize" in block)
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "python")}
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment, text=True)
    *_, difference = output.split()
    assert float(difference) < 1e-4
