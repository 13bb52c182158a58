// Runs a kernel's threads on the processor. Those that wait for each other take turns as fibers.

#include <ucontext.h>

#include "gpu.h"

struct Position { unsigned x; };
const int MOST_THREADS = 1024, STACK = 1 << 17;

static ucontext_t scheduler, fibers[MOST_THREADS];
static char* stacks[MOST_THREADS];
static unsigned long long offered[2][MOST_THREADS];
static int turn, finished;
static void (*kernel)(void**);
static void** arguments;

static void whole_thread() {
  kernel(arguments);
  finished++;
}

extern "C" {

Position threadIdx, blockIdx;

void __syncthreads() { swapcontext(&fibers[threadIdx.x], &scheduler); }

unsigned long long exchange(unsigned long long bits, int distance) {
  unsigned long long* ours = offered[turn % 2];
  ours[threadIdx.x] = bits;
  __syncthreads();
  return ours[threadIdx.x ^ distance];
}

}  // extern "C"

// False if some threads ended while others waited for them, which on a GPU is undefined.
bool run_threads(CUfunction function, void** given, int blocks, int threads) {
  kernel = function->run, arguments = given;
  bool they_meet = function->threads_meet;
  for (int block = blocks - 1; block >= 0; block--) {  // A GPU promises no order.
    blockIdx.x = block;
    for (int i = 0; they_meet && i < threads; i++) {
      getcontext(&fibers[i]);
      stacks[i] = stacks[i] ? stacks[i] : (char*)malloc(STACK);
      fibers[i].uc_stack = {stacks[i], 0, STACK};
      fibers[i].uc_link = &scheduler;
      makecontext(&fibers[i], whole_thread, 0);
    }
    for (finished = turn = 0; !finished; turn++)
      for (int i = 0; i < threads; i++) {
        threadIdx.x = block % 2 ? threads - 1 - i : i;
        they_meet ? (void)swapcontext(&scheduler, &fibers[threadIdx.x]) : whole_thread();
      }
    if (finished != threads) return false;
  }
  return true;
}
