// Enough of CUDA to run the generated kernels as host C++. Each thread of a block is a fiber.
// A warp runs all the way to its next barrier before another starts, so a missing barrier shows.
#include <setjmp.h>
#include <ucontext.h>

#define __global__
#define __device__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __shared__ static

extern "C" float expf(float), logf(float), sqrtf(float), tanhf(float);
static struct { unsigned x; } threadIdx, blockIdx;

namespace shim {
enum State { FINISHED, AT_BARRIER, AT_SHUFFLE };
struct Fiber { jmp_buf place; State state; unsigned shuffles; bool made; char stack[32768]; };
static Fiber fibers[1024];
static jmp_buf scheduler;
static float exchanged[2][1024];
static void (*kernel)(const void*);
static const void* parameter;

static void pause(State state) {
  fibers[threadIdx.x].state = state;
  if (!_setjmp(fibers[threadIdx.x].place)) _longjmp(scheduler, 1);
}

static void serve() {
  for (;;) kernel(parameter), pause(FINISHED);
}

static State resume(unsigned thread) {
  Fiber& fiber = fibers[threadIdx.x = thread];
  if (_setjmp(scheduler)) return fibers[threadIdx.x].state;
  if (fiber.made) _longjmp(fiber.place, 1);
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = fiber.stack, .ss_size = sizeof fiber.stack};
  makecontext(&context, serve, 0);
  fiber.made = true;
  setcontext(&context);
  __builtin_trap();
}

// False if the threads disagree on what to wait for, which on a GPU would hang or be undefined.
static bool run_block(unsigned threads) {
  const unsigned warps = threads / 32;
  for (unsigned turn = 0;; turn++) {
    for (unsigned count = 0; count < warps; count++) {
      const unsigned first = 32 * ((blockIdx.x + turn) % 2 ? count : warps - 1 - count);
      State state;
      do {
        state = resume(first);
        for (unsigned lane = 1; lane < 32; lane++)
          if (resume(first + lane) != state) return false;
      } while (state == AT_SHUFFLE);
    }
    for (unsigned thread = 0; thread < threads; thread++)
      if (fibers[thread].state != fibers[0].state) return false;
    if (fibers[0].state == FINISHED) return true;
  }
}

template <class Parameter>
int run(void (*function)(Parameter), const void* value, unsigned size, const unsigned* blocks,
        unsigned count, unsigned threads) {
  static void (*typed)(Parameter);
  typed = function, parameter = value;
  kernel = [](const void* value) { typed(*(const Parameter*)value); };
  if (size != sizeof(Parameter)) return 1;
  for (unsigned thread = 0; thread < threads; thread++) fibers[thread].shuffles = 0;
  for (unsigned number = 0; number < count; number++) {
    blockIdx.x = blocks[number];
    if (!run_block(threads)) return 2;
  }
  return 0;
}
}  // namespace shim

#define EXPORT(name)                                                                    \
  extern "C" int run_##name(const void* value, unsigned size, const unsigned* blocks,   \
                            unsigned count, unsigned threads) {                         \
    return shim::run(name, value, size, blocks, count, threads);                        \
  }

static void __syncthreads() { shim::pause(shim::AT_BARRIER); }

static float __shfl_xor_sync(unsigned, float value, int reach) {
  float* values = shim::exchanged[shim::fibers[threadIdx.x].shuffles++ % 2];
  values[threadIdx.x] = value;
  shim::pause(shim::AT_SHUFFLE);
  return values[threadIdx.x / 32 * 32 + (threadIdx.x ^ reach) % 32];
}

static float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
