import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

PROBE = Path(os.environ["SPOOL_TEST_BUILD"]) / "bin" / "spool-test-probe"


@pytest.fixture
def probe(tmp_path):
    def call(reader, contents, *arguments, load=np.load, refused=None):
        source = tmp_path / "in put"
        if contents is not None:
            source.write_bytes(contents)
        result = subprocess.run(
            [PROBE, reader, source, tmp_path / "out", *arguments], capture_output=True, text=True, errors="replace"
        )
        assert result.returncode == (1 if refused else 0), result.stderr
        if refused:
            assert "in put" in result.stderr and refused in result.stderr
            return None
        return load(tmp_path / "out") if load else result.stdout

    return call
