// What the stand-ins for the driver and for cuBLAS share.

#pragma once
#include <cuda.h>

#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <vector>

typedef std::function<bool()> Work;  // False if it faults.
struct Counts { size_t launches, replays, waits, used, capacity; };  // `Counts` in Python.

struct CUctx_st {  // A GPU.
  Counts counts{.capacity = 1ull << 32};
  std::map<CUdeviceptr, size_t> blocks;
};

// Work is done as late as a GPU is allowed to do it: only when the host waits for it.
struct CUstream_st {
  CUcontext gpu;
  std::deque<Work> queue;
  size_t done = 0, newest_event = 0;
  std::vector<Work>* recording = nullptr;
};

struct CUfunc_st {  // `ENTRY` makes one for each kernel.
  void (*run)(void**);
  int arguments;
  bool threads_meet;
};

extern std::mutex one_at_a_time;
#define LOCKED std::lock_guard<std::mutex> locked(one_at_a_time)

CUcontext current();
bool can_reach(CUcontext gpu, CUdeviceptr address, size_t nbytes);
void enqueue(CUstream stream, Work work);
bool run_threads(CUfunction function, void** arguments, int blocks, int threads);
