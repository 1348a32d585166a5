"""The kernels compile for other systems into vector code that needs nothing linked to it."""

import re

import llvmlite.binding as llvm
import numpy as np
import pytest

from minidreamer import grad, jit, nn
from minidreamer.compiler.cpu.gemm import print_gemm
from minidreamer.compiler.cpu.native import Target
from minidreamer.compiler.cpu.pool import work_loop
from minidreamer.compiler.cpu.rows import print_kernel

llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()

# With a fused multiply-add of whole vectors, and one of single numbers, as each is printed.
X86 = r"vfn?m(?:add|sub)\d+ps.*%ymm", r"vfn?m(?:add|sub)\d+ss"
ARM = r"fml[as](?:\.4s|\s+v\d+\.4s)", r"fn?m(?:add|sub)\s+s\d"
TARGETS = {
    "Windows": ("x86_64-pc-windows-msvc-elf", "x86-64-v3", *X86),
    "Apple silicon": ("arm64-apple-darwin", "apple-m1", *ARM),
    "Linux on ARM": ("aarch64-unknown-linux-gnu", "neoverse-n1", *ARM),
}


@pytest.fixture(scope="module")
def kernels():
    """Those of a hidden layer and its gradient."""
    norm = nn.RMSNorm(64)
    plan = jit(lambda x: grad(nn.silu(norm(x)).square().sum(), x)).plan(np.zeros((32, 64)))
    return {step.kernel for step in plan.steps}


@pytest.mark.parametrize("system", TARGETS)
def test_kernels_are_vectorised_and_self_contained(system, kernels):
    triple, processor, on_vectors, on_numbers = TARGETS[system]
    target = Target(triple, processor)

    def assembly(source):
        text = target.machine.emit_assembly(target.module(source))
        if system == "Windows":  # Its own routine, which grows the stack a page at a time.
            text = text.replace("__chkstk", "")
        assert not re.findall(r"\b_*(?:mem(?:set|cpy|move)|fmaf|sqrtf|chkstk|aarch64_)\w*", text)
        assert not re.findall(on_numbers, text)
        return text

    rows = "".join(assembly(print_kernel(kernel, target.lanes)) for kernel in kernels)
    assert len(re.findall(on_vectors, rows)) >= 32
    assert re.search("cmpxchg|cas", assembly(str(work_loop(target.is_x86))))

    # The inner loop of the largest tile: steps of 6 × 16 sums, none kept on the stack.
    tile = re.split(r"entry_6x2:|entry_1x3:", assembly(print_gemm(False, 8, target.unroll)))[1]
    loop = max(
        re.split(r"\n\.?LBB\w+:", tile), key=lambda block: len(re.findall(on_vectors, block))
    )
    assert len(re.findall(on_vectors, loop)) == target.unroll * 6 * 16 // (
        8 if target.is_x86 else 4
    )
    assert not re.findall(r"%ymm.*%rsp|%rsp.*%ymm|\bq\d+, \[sp", loop)


@pytest.mark.parametrize(
    ("name", "lanes"), [("nehalem", 4), ("haswell", 8), ("icelake-server", 16)]
)
def test_vectors_are_as_wide_as_the_processor_has_them(name, lanes):
    assert Target("x86_64-unknown-linux-gnu", name).lanes == lanes
