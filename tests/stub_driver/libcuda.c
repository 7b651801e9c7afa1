/* The driver calls that irtool makes, declared by NVIDIA's own header, each passed on to a hook in Python. */
#include <cuda.h>
#include <stdint.h>
#include <string.h>

int (*hook)(const char *, uint64_t *);
#define W(x) (uint64_t)(x)
#define PASS(...) { uint64_t words[] = {__VA_ARGS__}; return hook(__func__, words); }

CUresult cuInit(unsigned flags) PASS(flags)
CUresult cuGetErrorString(CUresult error, const char **text) { *text = "the stub refused"; return 0; }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { *device = 7; return ordinal; }
CUresult cuDeviceGetName(char *name, int length, CUdevice device) { strncpy(name, "Stub", length); return device != 7; }
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = 9; return 0;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = 0; return 0;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: *value = 232448; return 0;
    default: return CUDA_ERROR_INVALID_VALUE;
  }
}
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) PASS(W(context))
CUresult cuCtxPushCurrent(CUcontext context) PASS(W(context))
CUresult cuCtxPopCurrent(CUcontext *context) PASS(W(context))
CUresult cuStreamCreate(CUstream *stream, unsigned flags) PASS(W(stream), flags == CU_STREAM_NON_BLOCKING)
CUresult cuStreamSynchronize(CUstream stream) PASS(W(stream))
CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) PASS(W(address), bytes)
CUresult cuMemFree(CUdeviceptr address) PASS(address)
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream s) PASS(to, W(from), bytes, W(s))
CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream s) PASS(W(to), from, bytes, W(s))
CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream s) PASS(to, from, bytes, W(s))
CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char byte, size_t bytes, CUstream s) PASS(to, byte, bytes, W(s))
CUresult cuModuleLoadData(CUmodule *module, const void *image) PASS(W(module), W(image))
CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) PASS(W(function), W(module), W(name))
CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value)
  PASS(W(function), attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, value)
CUresult cuLaunchKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                        unsigned bz, unsigned shared, CUstream stream, void **parameters, void **extra)
  PASS(W(function), gx, gy * gz * by * bz, bx, shared, W(stream), W(parameters), W(extra))
CUresult cuStreamBeginCapture(CUstream s, CUstreamCaptureMode mode) PASS(W(s), mode == CU_STREAM_CAPTURE_MODE_RELAXED)
CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) PASS(W(stream), W(graph))
CUresult cuGraphInstantiateWithFlags(CUgraphExec *ready, CUgraph graph, unsigned long long flags) PASS(W(ready), W(graph))
CUresult cuGraphLaunch(CUgraphExec ready, CUstream stream) PASS(W(ready), W(stream))
CUresult cuGraphDestroy(CUgraph graph) PASS(W(graph))
CUresult cuGraphExecDestroy(CUgraphExec ready) PASS(W(ready))
