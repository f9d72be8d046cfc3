"""Tests against real runtimes. `tests/runtimes/run` sets them up and runs them."""

import os
import subprocess

import pytest


@pytest.fixture(scope="session")
def lowtide():
    """Runs the binary, and demands this exit status."""

    def run(*args, status=0, **options):
        command = [os.environ["LOWTIDE_BIN"], *map(str, args)]
        done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
        assert done.returncode == status, f"{' '.join(command)}\n{done.stdout}\n{done.stderr}"
        return done

    return run
