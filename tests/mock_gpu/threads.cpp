// Runs a kernel's grid on one host thread. Each CUDA thread is a fiber, which runs until its next barrier.
#include <setjmp.h>
#include <stdlib.h>
#include <ucontext.h>

struct Dimensions { unsigned x, y, z; };
extern "C" { Dimensions threadIdx, blockIdx, blockDim, gridDim; }

constexpr int MOST_THREADS = 1024, STACK_BYTES = 1 << 16;
static struct Fiber { jmp_buf place; bool exists, finished, waits_for_warp; } fibers[MOST_THREADS], *current;
static jmp_buf scheduler;  // jumps, because swapcontext makes a system call each time
static void (*kernel)(void**);
static void** arguments;

extern "C" void __syncthreads() {
  if (!_setjmp(current->place)) _longjmp(scheduler, 1);
}

extern "C" void __syncwarp() {
  current->waits_for_warp = true;
  __syncthreads();
  current->waits_for_warp = false;
}

static void serve() {
  for (;; __syncthreads()) {
    kernel(arguments);
    current->finished = true;
  }
}

static void resume(Fiber* fiber) {
  current = fiber;
  if (_setjmp(scheduler)) return;
  if (fiber->exists) _longjmp(fiber->place, 1);
  fiber->exists = true;
  ucontext_t start;
  getcontext(&start);
  start.uc_stack = {malloc(STACK_BYTES), 0, STACK_BYTES};
  makecontext(&start, serve, 0);
  setcontext(&start);
}

static Dimensions unravel(unsigned n, Dimensions sizes) { return {n % sizes.x, n / sizes.x % sizes.y, n / sizes.x / sizes.y}; }

// Gives false if some of a block's threads ended while others waited for them.
extern "C" bool run_grid(void (*function)(void**), void** values, const Dimensions* shape, bool waits, bool backwards) {
  kernel = function, arguments = values, gridDim = shape[0], blockDim = shape[1];
  const unsigned blocks = gridDim.x * gridDim.y * gridDim.z, threads = blockDim.x * blockDim.y * blockDim.z;
  bool is_sound = true;
  for (unsigned b = 0; b < blocks; ++b) {
    blockIdx = unravel(backwards ? blocks - 1 - b : b, gridDim);
    for (unsigned t = 0; t < threads; ++t) fibers[t].finished = false;
    for (unsigned finished = 0; finished < threads; is_sound &= finished == 0 || finished == threads) {
      bool only_warps = false;  // the block's barrier opens once no thread is at a warp's
      for (unsigned t = 0; waits && t < threads; ++t) only_warps |= fibers[t].waits_for_warp;
      for (unsigned n = 0; n < threads; ++n) {
        const unsigned t = backwards ? threads - 1 - n : n;
        if (fibers[t].finished || (only_warps && !fibers[t].waits_for_warp)) continue;
        threadIdx = unravel(t, blockDim);
        if (waits) resume(&fibers[t]);
        else kernel(arguments), fibers[t].finished = true;
        finished += fibers[t].finished;
      }
    }
  }
  return is_sound;
}

// Stands in for the calls that release things. CuPy makes them while Python shuts down, so they cannot be Python's.
extern "C" void* Py_BuildValue(const char*);
extern "C" void* do_nothing() { return Py_BuildValue(""); }
