// Runs a kernel's grid on one host thread. Each CUDA thread is a fiber, which runs until its next barrier.
#include <setjmp.h>
#include <stdlib.h>
#include <ucontext.h>

struct Dimensions { unsigned x, y, z; };
extern "C" { Dimensions threadIdx, blockIdx, blockDim, gridDim; }

constexpr int MOST_THREADS = 1024, STACK_BYTES = 1 << 16;
static struct Fiber { jmp_buf place; char* stack; bool exists, finished, waits_for_warp; } fibers[MOST_THREADS], *current;
static jmp_buf scheduler;  // jumps, because swapcontext makes a system call each time
static void (*kernel)(void**);
static void** arguments;

// For the race detector. In a round, each thread that may go on runs up to its next barrier.
static unsigned this_block, this_thread, this_round, round_after_barrier;
static char* top_of_stack;
static void finish_write();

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
  if (!fiber->stack) fiber->stack = (char*)malloc(STACK_BYTES);
  top_of_stack = fiber->stack + STACK_BYTES;
  if (_setjmp(scheduler)) return;
  if (fiber->exists) _longjmp(fiber->place, 1);
  fiber->exists = true;
  ucontext_t start;
  getcontext(&start);
  start.uc_stack = {fiber->stack, 0, STACK_BYTES};
  makecontext(&start, serve, 0);
  setcontext(&start);
}

static Dimensions unravel(unsigned n, Dimensions sizes) { return {n % sizes.x, n / sizes.x % sizes.y, n / sizes.x / sizes.y}; }

// Gives false if some of a block's threads ended while others waited for them.
extern "C" bool run_grid(void (*function)(void**), void** values, const Dimensions* shape, bool waits, bool backwards) {
  kernel = function, arguments = values, gridDim = shape[0], blockDim = shape[1];
  const unsigned blocks = gridDim.x * gridDim.y * gridDim.z, threads = blockDim.x * blockDim.y * blockDim.z;
  bool is_sound = true;
  top_of_stack = (char*)__builtin_frame_address(0);
  this_round = 0;
  for (unsigned b = 0; b < blocks; ++b) {
    blockIdx = unravel(backwards ? blocks - 1 - b : b, gridDim);
    for (unsigned t = 0; t < threads; ++t) fibers[t].finished = false;
    for (unsigned finished = 0; finished < threads; is_sound &= finished == 0 || finished == threads) {
      bool only_warps = false;  // the block's barrier opens once no thread is at a warp's
      for (unsigned t = 0; waits && t < threads; ++t) only_warps |= fibers[t].waits_for_warp;
      ++this_round;
      if (!only_warps) round_after_barrier = this_round;
      for (unsigned n = 0; n < threads; ++n) {
        const unsigned t = backwards ? threads - 1 - n : n;
        if (fibers[t].finished || (only_warps && !fibers[t].waits_for_warp)) continue;
        threadIdx = unravel(t, blockDim);
        this_block = b, this_thread = t;
        if (waits) resume(&fibers[t]);
        else kernel(arguments), fibers[t].finished = true;
        finish_write();
        finished += fibers[t].finished;
      }
    }
  }
  return is_sound;
}

// These stand in for the calls that release things. CuPy makes them while Python shuts down, so they cannot be Python's.
static int destructors;
extern "C" void* Py_BuildValue(const char*);
extern "C" void* do_nothing() { return Py_BuildValue(""); }
extern "C" void* destroy() { return ++destructors, do_nothing(); }

// How many destructors have run since the last call.
extern "C" int count_destructors() {
  const int count = destructors;
  destructors = 0;
  return count;
}
