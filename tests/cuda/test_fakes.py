"""The fakes against the real CuPy and cuBLAS, where those are installed. No GPU is needed."""

import inspect
import operator
import re
from importlib import metadata

import fake_cupy
import pytest

from minidreamer.compiler.cuda import cublas

cupy = pytest.importorskip("cupy")

FAKED = """
    asarray empty ndarray.get ndarray.set RawModule.compile RawModule.get_function
    cuda.alloc_pinned_memory cuda.Graph.launch cuda.runtime.memcpyAsync
    cuda.runtime.deviceSynchronize cuda.runtime.getDeviceCount
    cuda.Event.__init__ cuda.Event.record cuda.Event.synchronize cuda.Stream.__init__
    cuda.Stream.record cuda.Stream.wait_event cuda.Stream.begin_capture cuda.Stream.end_capture
"""


def parameters(function):
    try:
        return list(inspect.signature(function).parameters)
    except ValueError:  # Cython puts the signature at the top of the docstring
        return re.findall(r"(\w+)(?:=[^,]*)?[,)]", function.__doc__.splitlines()[0])


@pytest.mark.parametrize("path", FAKED.split())
def test_a_fake_takes_the_first_parameters_of_the_real_function(path):
    fake, real = (parameters(operator.attrgetter(path)(module)) for module in (fake_cupy, cupy))
    assert fake == real[: len(fake)]


@pytest.mark.parametrize("name", cublas.SIGNATURES)
def test_signatures_are_those_of_the_cublas_header(name):
    files = [file for package in metadata.distributions() for file in package.files or ()]
    headers = [file for file in files if file.name == "cublas_api.h"]
    if not headers:
        pytest.skip("needs the cuBLAS wheel")
    declared = re.search(rf"\b{name}\((.*?)\);", headers[0].read_text(), re.S)[1].split(",")
    kinds = {r"\*|Handle_t|Stream_t": "P", "long long": "l", "size_t": "L", "": "i"}
    expected = [next(k for text, k in kinds.items() if re.search(text, x)) for x in declared]
    assert [kind._type_ for kind in cublas.SIGNATURES[name]] == expected
