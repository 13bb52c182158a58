// The part of NVIDIA's driver that we call. Its header fixes each signature.

#include <dlfcn.h>
#include <string.h>

#include <string>

#include "gpu.h"

#define NEED(condition, error) if (!(condition)) return CUDA_ERROR_##error
#define ON_A_GPU LOCKED; NEED(current(), INVALID_CONTEXT)
#define ON(stream) ON_A_GPU; NEED(stream && stream->gpu == current(), INVALID_HANDLE)
#define NOT_RECORDING(stream) NEED(!stream->recording, STREAM_CAPTURE_UNSUPPORTED)

struct CUgraph_st { std::vector<Work> work; };
struct CUgraphExec_st { CUcontext gpu; std::vector<Work> work; };
struct CUevent_st { CUcontext gpu; CUstream stream; size_t place; };

std::mutex one_at_a_time;
static CUctx_st gpus[2];
static thread_local std::vector<CUcontext> contexts;
static std::map<CUdeviceptr, size_t> pinned;

CUcontext current() { return contexts.empty() ? nullptr : contexts.back(); }

static bool holds(const std::map<CUdeviceptr, size_t>& blocks, CUdeviceptr address, size_t nbytes) {
  auto block = blocks.upper_bound(address);
  return block != blocks.begin() && (--block, address + nbytes <= block->first + block->second);
}

bool can_reach(CUcontext gpu, CUdeviceptr address, size_t nbytes) {
  return holds(gpu->blocks, address, nbytes) || holds(pinned, address, nbytes);
}

void enqueue(CUstream stream, Work work) {
  if (stream->recording) return stream->recording->push_back(work);
  stream->gpu->counts.launches++;
  stream->queue.push_back(work);
}

static CUresult run_up_to(CUstream stream, size_t place) {
  while (stream->done < place) {
    bool is_fine = stream->queue.front()();
    stream->queue.pop_front(), stream->done++;
    NEED(is_fine, LAUNCH_FAILED);
  }
  return CUDA_SUCCESS;
}

static size_t end_of(CUstream stream) { return stream->done + stream->queue.size(); }
template <class T, class V> CUresult give(T* result, V value) { return *result = (T)value, CUDA_SUCCESS; }

extern "C" {
int visible_gpus, driver_version = CUDA_VERSION, architecture = 75;
Counts* counts_of(int number) { return &gpus[number].counts; }
}

// Finding a GPU.

CUresult cuGetProcAddress(const char* name, void** function, int, cuuint64_t, CUdriverProcAddressQueryResult*) {
  Dl_info ours;
  dladdr((void*)counts_of, &ours);
  void *library = dlopen(ours.dli_fname, RTLD_NOW), *newer = dlsym(library, (std::string(name) + "_v2").c_str());
  return give(function, newer ? newer : dlsym(library, name));
}

CUresult cuGetErrorString(CUresult, const char** text) { return give(text, "the twin refused"); }
CUresult cuInit(unsigned) { return visible_gpus ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE; }
CUresult cuDriverGetVersion(int* version) { return give(version, driver_version); }
CUresult cuDeviceGetCount(int* count) { return give(count, visible_gpus); }
CUresult cuDeviceGetName(char* name, int length, CUdevice) { return strncpy(name, "twin", length), CUDA_SUCCESS; }
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) { return give(context, gpus + device); }
CUresult cuCtxPushCurrent(CUcontext context) { return contexts.push_back(context), CUDA_SUCCESS; }
CUresult cuCtxGetCurrent(CUcontext* context) { return give(context, current()); }

CUresult cuCtxPopCurrent(CUcontext* context) {
  NEED(*context = current(), INVALID_CONTEXT);
  return contexts.pop_back(), CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int number) {
  NEED(number < visible_gpus, INVALID_DEVICE);
  return give(device, number);
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  bool is_major = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR;
  NEED(is_major || attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, INVALID_VALUE);
  return give(value, is_major ? architecture / 10 : architecture % 10);
}

// Memory.

static CUdeviceptr new_block(std::map<CUdeviceptr, size_t>& blocks, size_t nbytes) {
  void* block;
  posix_memalign(&block, 256, nbytes);
  memset(block, 0xFF, nbytes);  // NaN in every format, if it is read before it is set.
  return blocks.emplace((CUdeviceptr)block, nbytes).first->first;
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t nbytes) {
  ON_A_GPU;
  Counts& counts = current()->counts;
  NEED(nbytes, INVALID_VALUE);
  NEED(counts.used + nbytes <= counts.capacity, OUT_OF_MEMORY);
  counts.used += nbytes;
  return give(address, new_block(current()->blocks, nbytes));
}

CUresult cuMemFree(CUdeviceptr address) {
  ON_A_GPU;
  auto block = current()->blocks.extract(address);
  NEED(block, INVALID_VALUE);
  current()->counts.used -= block.mapped();
  return free((void*)address), CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  ON_A_GPU;
  *total = current()->counts.capacity;
  return give(free, *total - current()->counts.used);
}

CUresult cuMemHostAlloc(void** address, size_t nbytes, unsigned) {
  ON_A_GPU;
  return give(address, new_block(pinned, nbytes));
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr* address, void* on_host, unsigned) {
  ON_A_GPU;
  NEED(holds(pinned, (CUdeviceptr)on_host, 1), INVALID_VALUE);
  return give(address, on_host);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr target, const void* source, size_t nbytes, CUstream stream) {
  ON(stream);
  NOT_RECORDING(stream);
  NEED(can_reach(current(), target, nbytes), INVALID_VALUE);
  // Ordinary memory is copied at once. Pinned memory is read only when its turn comes.
  std::string copy((const char*)source, nbytes);
  bool is_pinned = holds(pinned, (CUdeviceptr)source, nbytes);
  stream->queue.push_back([=] { return memcpy((void*)target, is_pinned ? source : copy.data(), nbytes); });
  return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoHAsync(void* target, CUdeviceptr source, size_t nbytes, CUstream stream) {
  ON(stream);
  NOT_RECORDING(stream);
  NEED(can_reach(current(), source, nbytes), INVALID_VALUE);
  stream->queue.push_back([=] { return memcpy(target, (void*)source, nbytes); });
  return CUDA_SUCCESS;
}

// Streams and events.

CUresult cuStreamCreate(CUstream* stream, unsigned) {
  ON_A_GPU;
  return give(stream, new CUstream_st{current()});
}

CUresult cuStreamSynchronize(CUstream stream) {
  ON(stream);
  NOT_RECORDING(stream);
  current()->counts.waits++;
  return run_up_to(stream, end_of(stream));
}

CUresult cuEventCreate(CUevent* event, unsigned) {
  ON_A_GPU;
  return give(event, new CUevent_st{current()});
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  ON(stream);
  NOT_RECORDING(stream);
  NEED(event->gpu == current(), INVALID_HANDLE);
  event->stream = stream;
  return give(&event->place, stream->newest_event = end_of(stream));
}

CUresult cuEventSynchronize(CUevent event) {
  ON_A_GPU;
  if (!event->stream) return CUDA_SUCCESS;
  // Behind an older event more work is queued, so waiting for it does not leave the GPU idle.
  event->gpu->counts.waits += event->place == event->stream->newest_event;
  return run_up_to(event->stream, event->place);
}

// Kernels. A module's image is the path of a shared library.

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  ON_A_GPU;
  NEED(current()->counts.used + (1 << 20) <= current()->counts.capacity, OUT_OF_MEMORY);
  NEED(*module = (CUmodule)dlopen((const char*)image, RTLD_NOW), INVALID_IMAGE);
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  ON_A_GPU;
  NEED(*function = (CUfunction)dlsym(module, ("entry_" + std::string(name)).c_str()), NOT_FOUND);
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned blocks_y, unsigned blocks_z,
                        unsigned threads, unsigned threads_y, unsigned threads_z, unsigned shared_bytes,
                        CUstream stream, void** pointers, void** extra) {
  ON(stream);
  NEED(blocks_y * blocks_z * threads_y * threads_z == 1 && !shared_bytes && !extra, INVALID_VALUE);
  NEED(blocks && threads && threads <= 1024 && threads % 32 == 0, INVALID_VALUE);
  NEED(function->arguments <= 512, INVALID_VALUE);
  std::vector<void*> arguments;
  for (int i = 0; i < function->arguments; i++) arguments.push_back(*(void**)pointers[i]);
  enqueue(stream, [=]() mutable {
    for (void* address : arguments)  // It may have been freed by now, or be on the other GPU.
      if (!can_reach(stream->gpu, (CUdeviceptr)address, 0)) return false;
    return run_threads(function, arguments.data(), blocks, threads);
  });
  return CUDA_SUCCESS;
}

// Graphs.

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode) {
  ON(stream);
  NEED(!stream->recording, ILLEGAL_STATE);
  return give(&stream->recording, new std::vector<Work>);
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  ON(stream);
  NEED(stream->recording, ILLEGAL_STATE);
  *graph = new CUgraph_st{*stream->recording};
  delete stream->recording;
  return give(&stream->recording, nullptr);
}

CUresult cuGraphInstantiate(CUgraphExec* ready, CUgraph graph, unsigned long long) {
  ON_A_GPU;
  return give(ready, new CUgraphExec_st{current(), graph->work});
}

CUresult cuGraphLaunch(CUgraphExec ready, CUstream stream) {
  ON(stream);
  NOT_RECORDING(stream);
  NEED(ready->gpu == current(), INVALID_VALUE);
  current()->counts.replays++;
  stream->queue.insert(stream->queue.end(), ready->work.begin(), ready->work.end());
  return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) { return delete graph, CUDA_SUCCESS; }
CUresult cuGraphExecDestroy(CUgraphExec ready) { return delete ready, CUDA_SUCCESS; }
