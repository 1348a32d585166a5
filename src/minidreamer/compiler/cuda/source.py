"""Print launches as CUDA C++. A launch takes one parameter: the array of its operands' pointers.

A few *lanes* of a block share each row and stride over its columns. They are neighbouring threads,
or a warp apart if the operands are transposed, so that a warp always reads neighbouring numbers.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from minidreamer.autograd.primitives import MIX_ROUNDS
from minidreamer.compiler.cuda.schedule import THREADS, WARP, Part, Task, is_transposed
from minidreamer.compiler.kernel import Kernel, Pass, passes

# A value that two passes compute must round alike in both, or `x == x.max()` could find nothing.
OPTIONS = ("--fmad=false",)

EXPRESSIONS = {
    "add": "{} + {}",
    "sub": "{} - {}",
    "mul": "{} * {}",
    "div": "{} / {}",
    "neg": "-{}",
    "exp": "expf({})",
    "log": "logf({})",
    "sqrt": "sqrtf({})",
    "tanh": "tanhf({})",
    "sigmoid": "1.0f / (1.0f + expf(-{}))",
    "less": "{} < {}",
    "equal": "{} == {}",
    "maximum": "maximum({}, {})",
    "where": "{} != 0.0f ? {} : {}",
    "uniform": "uniform({}, {}, {}, {})",
}
REDUCERS = {"sum": (0.0, "add"), "max": (-math.inf, "maximum")}

# No pointer is `__restrict__`: that allows cached reads, which miss what a chain has just written.
PRELUDE = f"""\
#define INLINE static __device__ __forceinline__
template <int COUNT> struct Operands {{ float* pointers[COUNT]; }};

INLINE float add(float x, float y) {{ return x + y; }}
INLINE float maximum(float x, float y) {{ return x != x || x > y ? x : y; }}

INLINE unsigned mix(unsigned x) {{
  {" ".join(f"x = (x ^ x >> {shift}) * {factor}u;" for shift, factor in MIX_ROUNDS)}
  return x ^ x >> 16;
}}

INLINE float uniform(unsigned index, unsigned stream, unsigned low, unsigned high) {{
  const unsigned bits = mix(mix(index + mix(mix(high) ^ low)) ^ mix(mix(stream + high) + low));
  return ((bits >> 9) + 0.5f) * {2**-23}f;
}}

__shared__ float partials[{THREADS}];

// Gives the total to each of LANES threads that lie SPACING apart. The whole block must call it.
template <float (*combine)(float, float), int LANES, int SPACING> INLINE float reduce(float x) {{
  constexpr int SPAN = LANES * SPACING;
  for (int reach = SPACING; reach < SPAN && reach < {WARP}; reach *= 2)
    x = combine(x, __shfl_xor_sync(0xffffffffu, x, reach));
  if (SPAN > {WARP}) {{
    __syncthreads();
    partials[threadIdx.x] = x;
    __syncthreads();
    const int first = threadIdx.x / SPAN * SPAN + threadIdx.x % {WARP};
    x = partials[first];
    for (int warp = {WARP}; warp < SPAN; warp += {WARP}) x = combine(x, partials[first + warp]);
  }}
  return x;
}}
"""


def print_module(launches: Sequence[tuple[Task, ...]]) -> tuple[str, list[str]]:
    """The source, and the name in it of each launch's kernel. Equal launches share one."""
    kernels: dict[tuple[Task, ...], str] = {}
    names = [kernels.setdefault(tasks, f"launch{len(kernels)}") for tasks in launches]
    parts = dict.fromkeys(part for tasks in kernels for task in tasks for part in task.parts)
    functions = {part: f"part{number}" for number, part in enumerate(parts)}
    lines = [PRELUDE]
    for part, name in functions.items():
        lines += _part(name, part)
    for tasks, name in kernels.items():
        lines += _launch(name, tasks, functions)
    return "\n".join(lines), names


def _launch(name: str, tasks: tuple[Task, ...], functions: dict[Part, str]) -> Iterator[str]:
    sizes = [sum(len(part.kernel.strides) for part in task.parts) for task in tasks]
    count = sum(size * task.copies for size, task in zip(sizes, tasks, strict=True))
    yield f'extern "C" __global__ void __launch_bounds__({THREADS})'
    yield f"{name}(const __grid_constant__ Operands<{count}> operands) {{"
    yield "  unsigned block = blockIdx.x;"
    start = 0
    for size, task in zip(sizes, tasks, strict=True):
        yield f"  if (block < {task.blocks * task.copies}) {{"
        slot = start
        for part in task.parts:
            if slot > start:
                yield "    __syncthreads();"
            pointers = f"operands.pointers + {slot} + block / {task.blocks} * {size}"
            yield f"    {functions[part]}({pointers}, block % {task.blocks});"
            slot += len(part.kernel.strides)
        yield "    return;\n  }"
        yield f"  block -= {task.blocks * task.copies};"
        start += size * task.copies
    yield "}\n"


def _part(name: str, part: Part) -> Iterator[str]:
    kernel, rows, block_rows = part
    lanes, spacing = _lanes(part)
    yield f"INLINE void {name}(float* const* pointers, int block) {{"
    yield f"  const int thread = threadIdx.x, lane = thread / {spacing} % {lanes};"
    yield f"  const int own = thread / {lanes * spacing} * {spacing} + thread % {spacing};"
    yield f"  for (int done = 0; done < {block_rows}; done += {THREADS // lanes}) {{"
    # A thread with no row left still takes part in the reductions.
    yield f"    const int next = block * {block_rows} + done + own;"
    yield f"    const bool live = done + own < {block_rows} && next < {rows};"
    yield "    const int row = live ? next : 0;"
    for slot, strides in enumerate(kernel.strides):
        yield f"    float* const p{slot} = pointers[{slot}] + ({_row_offset(kernel, strides)});"
    for sweep in passes(kernel, keep_up_to=0):
        yield from (f"    {line}" for line in _sweep(kernel, sweep, lanes, spacing))
    yield "  }\n}\n"


def _lanes(part: Part) -> tuple[int, int]:
    """How many threads share a row, and how far apart they are."""
    useful = _power_of_two(max(instruction.width for instruction in part.kernel.code))
    spare = max(THREADS // _power_of_two(part.block_rows), 1)
    if is_transposed(part.kernel) and part.block_rows >= WARP:
        return min(useful, spare), WARP
    return min(useful, max(spare, WARP)), 1


def _row_offset(kernel: Kernel, strides: tuple[int, ...]) -> str:
    terms, below = [], 1
    for size, stride in zip(kernel.inner_rows[::-1], strides[-2:0:-1], strict=True):
        terms.append(f"row / {below} % {size} * {stride}")
        below *= size
    return " + ".join([f"row / {below} * {strides[0]}", *terms[::-1]])


def _sweep(kernel: Kernel, sweep: Pass, lanes: int, spacing: int) -> Iterator[str]:
    code = kernel.code
    totals = {index: REDUCERS[code[index].op] for index in sweep.sinks if code[index].op != "store"}
    yield from (_define(kernel, index) for index in sweep.before)
    yield from (f"float v{index} = {_literal(neutral)};" for index, (neutral, _) in totals.items())
    yield f"if (live) for (int column = lane; column < {sweep.width}; column += {lanes}) {{"
    yield from (f"  {_define(kernel, index)}" for index in sweep.body)
    for index in sweep.sinks:
        value = f"v{code[index].args[0]}"
        if index in totals:
            yield f"  v{index} = {totals[index][1]}(v{index}, {value});"
        else:
            yield f"  {_element(kernel, index)} = {value};"
    yield "}"
    for index, (_, combine) in totals.items():
        yield f"v{index} = reduce<{combine}, {lanes}, {spacing}>(v{index});"


def _define(kernel: Kernel, index: int) -> str:
    op, args, _, value = kernel.code[index]
    if op == "load":
        expression = _element(kernel, index)
    elif op == "full":
        expression = _literal(value)
    else:
        expression = EXPRESSIONS[op].format(*[f"v{arg}" for arg in args])
    return f"const float v{index} = {expression};"


def _element(kernel: Kernel, index: int) -> str:
    slot = int(kernel.code[index].value)
    stride = kernel.strides[slot][-1]
    return f"p{slot}[column * {stride}]" if stride else f"p{slot}[0]"


def _literal(value: float) -> str:
    number = np.float32(value)
    return f"{number!s}f" if np.isfinite(number) else f"__uint_as_float({number.view(np.uint32)}u)"


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
