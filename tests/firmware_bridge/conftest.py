import os
import shutil
import subprocess
from contextlib import contextmanager

import pytest

from .kit import eventually


@pytest.fixture(scope="session")
def missing():
    """Call it with the name of a tool that is not installed: a skip at a desk, a failure in CI."""

    def missing(name):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{name} is not installed")

    return missing


@pytest.fixture
def cable(tmp_path, missing):
    """A context manager that joins two ptys with socat and gives their paths."""
    socat = shutil.which("socat") or missing("socat")

    @contextmanager
    def cable():
        ends = tmp_path / "a", tmp_path / "b"
        with subprocess.Popen([socat, *(f"pty,raw,echo=0,link={end}" for end in ends)]) as process:
            try:
                eventually(lambda: all(end.exists() for end in ends))
                yield ends
            finally:
                process.terminate()

    return cable
