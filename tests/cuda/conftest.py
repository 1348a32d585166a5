import sys
from pathlib import Path

import fake_cublas
import fake_cupy
import pytest

from minidreamer.autograd import device
from minidreamer.compiler.cuda import cublas, program

sys.path.append(str(Path(__file__).parents[1]))  # for random_graphs


@pytest.fixture(autouse=True)
def gpu(monkeypatch):
    """Put the fakes where the back end looks for CuPy and cuBLAS."""
    monkeypatch.setitem(sys.modules, "cupy", fake_cupy)
    monkeypatch.setattr(cublas, "library", lambda: fake_cublas)
    yield
    fake_cupy.queued.clear()
    device.load_cupy.cache_clear()
    program.branches.cache_clear()
