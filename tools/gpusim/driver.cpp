// The part of CUDA's driver API that irtool calls. Work is done as it is asked for, or in a lazy run when it is
// awaited.
#include <dlfcn.h>
#include <elf.h>

#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include "sim.h"

void fail(Code code, const char *format, ...) {
  char text[1024];
  va_list arguments;
  va_start(arguments, format), vsnprintf(text, sizeof text, format, arguments), va_end(arguments);
  throw Fault{code, text};
}

long setting(const char *name, long otherwise) { return getenv(name) ? atol(getenv(name)) : otherwise; }

namespace {
using Work = std::function<void()>;
struct Node {
  Work work;  // unless it is a kernel
  std::optional<Launch> kernel;
  bool follows_previous = true;
};
using Graph = std::vector<Node>;

struct Stream {
  std::deque<Work> pending;
  u64 queued = 0;
  bool is_capturing = false;
  Graph captured;

  // Does the first `count` pieces of work that the stream was ever given. A fault ends all that follows it.
  void finish(u64 count) {
    try {
      while (queued - pending.size() < count) {
        Work work = std::move(pending.front());
        pending.pop_front(), work();
      }
    } catch (Fault &) {
      pending.clear();
      throw;
    }
  }
};
struct Event {
  std::shared_ptr<Stream> stream;
  u64 count;
  void finish() const {
    if (stream) stream->finish(count);
  }
};

u64 handles_given = 15;  // the lowest handles are the default streams
template <class T>
struct Handles {
  std::map<u64, T> objects;
  u64 add(T object) { return objects.emplace(++handles_given, std::move(object)).first->first; }
  T &operator[](u64 handle) {
    if (!objects.contains(handle)) fail(INVALID_HANDLE, "invalid handle %#lx", handle);
    return objects.at(handle);
  }
  void remove(u64 handle) { (*this)[handle], objects.erase(handle); }
};

// The structures of cuda.h, as far as they are read.
struct KernelNode {
  u64 function;
  u32 grid[3], block[3], shared;
  void **parameters, **extra;
};
constexpr u32 PROGRAMMATIC_STREAM_SERIALIZATION = 6;
struct LaunchAttribute {
  u32 id;
  alignas(8) int value[16];
};
struct LaunchConfig {
  u32 grid[3], block[3], shared;
  u64 stream;
  const LaunchAttribute *attributes;
  u32 attribute_count;
};
enum { DEFAULT_EDGE, PROGRAMMATIC_EDGE };
enum { DEFAULT_PORT, PROGRAMMATIC_PORT, LAUNCH_ORDER_PORT };
struct EdgeData {
  u8 from_port, to_port, type, reserved[5];
};
struct FillNode {
  u64 to, pitch;
  u32 value, element_size;
  u64 width, height;
};
constexpr u32 DEVICE_MEMORY = 2;
struct Copy3D {
  struct {
    u64 x, y, z, level;
    u32 kind;
    u64 host, device, array, reserved, pitch, height;
  } from, to;
  u64 width, height, depth;
};

constexpr u64 CONTEXT = 0xc0ffee;
constexpr int FIRST_WITH_EDGE_DATA = 12030;
const int devices = setting("GPUSIM_DEVICES", 8), driver_version = setting("GPUSIM_DRIVER", 13040);
const int multiprocessors = capability == 90 ? 132 : capability == 80 ? 108 : 40;
const u32 most_shared = capability == 90 ? 232448 : capability == 80 || capability == 87 ? 166912 : 101376;
const bool is_idle = setting("GPUSIM_IDLE", 0), is_lazy = setting("GPUSIM_LAZY", 0);
const auto legacy_stream = std::make_shared<Stream>();
Handles<std::shared_ptr<Stream>> streams{{{0, legacy_stream}, {1, legacy_stream}, {2, std::make_shared<Stream>()}}};
Handles<Event> events;
Handles<Module> modules;  // a module's handle is also that of its one kernel
Handles<Graph> graphs;
Handles<std::shared_ptr<Graph>> executables;
std::map<const u8 *, size_t> pinned;
std::map<std::string_view, u64> calls;
std::mutex mutex;
thread_local std::string last_error;
thread_local int contexts_pushed;

int guarded(const char *name, const Work &work, bool needs_context = true) {
  std::lock_guard lock(mutex);
  calls[name]++;
  try {
    if (needs_context && !contexts_pushed) fail(INVALID_CONTEXT, "this thread has no current context");
    return work(), 0;
  } catch (Fault &fault) {
    return last_error = "gpusim: " + fault.text, fault.code;
  }
}

void finish(Stream &stream) {
  if (stream.is_capturing) fail(NOT_WHILE_CAPTURING, "a wait during a capture");
  stream.finish(stream.queued);
}

void finish_all() {
  for (auto &[handle, stream] : streams.objects) stream->finish(stream->queued);
}

void enqueue(u64 handle, Work work) {
  Stream &stream = *streams[handle];
  if (is_idle) return;
  if (stream.is_capturing) return stream.captured.push_back({work});
  stream.pending.push_back(work), stream.queued++;
  if (!is_lazy) finish(stream);
}

void run(const Launch &launch) {
  calls["overlapped launch"] += launch.overlaps;
  run_kernel(launch);
}

[[noreturn]] void refuse_graph() { fail(INVALID_VALUE, "cannot simulate a graph that is not one chain"); }

// A node's handle is its place in its graph, from 1.
void add_edge(Graph &graph, u64 from, u64 to, EdgeData edge) {
  if (!from || !to || std::max(from, to) > graph.size()) fail(INVALID_VALUE, "an edge names no node of this graph");
  if (to != from + 1) refuse_graph();
  Node &earlier = graph[from - 1], &later = graph[to - 1];
  if (later.follows_previous) fail(INVALID_VALUE, "these nodes already have an edge");
  if (edge.type > PROGRAMMATIC_EDGE || edge.from_port > LAUNCH_ORDER_PORT || edge.to_port ||
      std::count(edge.reserved, std::end(edge.reserved), 0) != sizeof edge.reserved)
    fail(INVALID_VALUE, "invalid edge data");
  if (edge.type == DEFAULT_EDGE && edge.from_port == LAUNCH_ORDER_PORT)
    fail(INVALID_VALUE, "cannot simulate an edge that orders only the launches");
  if ((edge.type == PROGRAMMATIC_EDGE) != (edge.from_port != DEFAULT_PORT))
    fail(INVALID_VALUE, "the type of an edge does not suit its port");
  if (edge.type == PROGRAMMATIC_EDGE) {
    if (!earlier.kernel || !later.kernel) fail(INVALID_VALUE, "a programmatic edge must join two kernels");
    later.kernel->overlaps = true;
  }
  later.follows_previous = true;
}

void add_node(u64 *added, u64 handle, const u64 *after, size_t count, Node node) {
  Graph &graph = graphs[handle];
  node.follows_previous = graph.empty();
  graph.push_back(node), *added = graph.size();
  for (size_t i = 0; i < count; i++) add_edge(graph, after[i], *added, {});
}

bool is_pinned(const void *start, size_t size) {
  auto next = pinned.upper_bound((const u8 *)start);
  return next != pinned.begin() && (const u8 *)start + size <= std::prev(next)->first + std::prev(next)->second;
}

u8 *overwritten(u64 address, size_t size) {
  Bytes bytes = global_bytes(address, size);
  return std::fill_n(bytes.written, size, LONG_AGO), bytes.data;
}

void copy(u64 to, u64 from, size_t size) {
  if (to != from && to < from + size && from < to + size) fail(INVALID_VALUE, "a copy between overlapping ranges");
  Bytes target = global_bytes(to, size), source = global_bytes(from, size);
  memmove(target.data, source.data, size), memmove(target.written, source.written, size * sizeof(u32));
}

Work copy_of(const Copy3D &c) {
  for (auto &end : {c.from, c.to}) {
    if (end.kind != DEVICE_MEMORY || end.x || end.y || end.z || c.depth != 1)
      fail(INVALID_VALUE, "cannot simulate such a copy");
    if (!c.width || !c.height || end.pitch < c.width || end.pitch >> 31 || end.height < c.height)
      fail(INVALID_VALUE, "invalid extents of a copy");
  }
  return [=] {
    for (u64 row = 0; row < c.height; row++)
      copy(c.to.device + row * c.to.pitch, c.from.device + row * c.from.pitch, c.width);
  };
}

Launch launch_of(const KernelNode &k) {
  const Module &m = modules[k.function];
  auto [x, y, z] = k.grid;
  u32 threads = k.block[0];
  if (k.block[1] != 1 || k.block[2] != 1 || threads % 32 || k.extra)
    fail(INVALID_VALUE, "cannot simulate such a launch");
  if (!x || !y || !z || x >> 31 || y >> 16 || z >> 16 || u64(x) * y * z >> 32) fail(INVALID_VALUE, "invalid grid");
  if (!threads || threads > m.most_threads || (m.required_threads && threads != m.required_threads))
    fail(INVALID_VALUE, "%s cannot run with %u threads", m.name.c_str(), threads);
  if (k.shared > m.most_shared)
    fail(INVALID_VALUE, "%s may not have %u bytes of shared memory", m.name.c_str(), k.shared);
  Launch launch{&m, {x, y, z}, threads, k.shared, std::vector<u8>(m.parameter_bytes)};
  void **parameter = k.parameters;
  for (auto [offset, size] : m.parameters) memcpy(&launch.parameters[offset], *parameter++, size);
  return launch;
}

// ptxas keeps the PTX, with a zero byte after each line, in a cubin that has line information.
std::string ptx_of(const char *image) {
  if (memcmp(image, ELFMAG, SELFMAG)) return image;
  auto *header = (const Elf64_Ehdr *)image;
  auto *sections = (const Elf64_Shdr *)(image + header->e_shoff);
  for (auto *each = sections; each < sections + header->e_shnum; each++)
    if (!strcmp(image + sections[header->e_shstrndx].sh_offset + each->sh_name, ".nv_debug_ptx_txt")) {
      std::string text(image + each->sh_offset, each->sh_size);
      return std::replace(text.begin(), text.end(), '\0', '\n'), text;
    }
  fail(INVALID_IMAGE, "this cubin holds no PTX: compile it with line information");
}
}  // namespace

#pragma GCC visibility push(default)
extern "C" {
// For tests: how often a function has been called. "pageable copy" counts the copies that were not of pinned memory,
// and "overlapped launch" the kernels that have run with leave to start early.
u64 gpusimCalls(const char *name) {
  std::lock_guard lock(mutex);
  return calls.contains(name) ? calls.at(name) : 0;
}

// cuda-bindings finds every function this way, by its name without a version.
int cuGetProcAddress_v2(const char *name, void **function, int version, u64, int *status) {
  static void *self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  if (!(*function = dlsym(self, (std::string(name) + "_v2").c_str()))) *function = dlsym(self, name);
  // Its first version, which takes no edge data, is not simulated.
  if (!strcmp(name, "cuGraphAddDependencies") && std::min(version, driver_version) < FIRST_WITH_EDGE_DATA)
    *function = nullptr;
  if (status) *status = !*function;
  return 0;
}
int cuInit(unsigned) {
  auto start = [] {
    if (long status = setting("GPUSIM_INIT_ERROR", 0)) fail(Code(status), "the driver was told to fail");
    if (!devices) fail(NO_DEVICE, "there is no device");
  };
  return guarded(__func__, start, false);
}
int cuDriverGetVersion(int *version) { return *version = driver_version, 0; }
int cuGetErrorString(int, const char **text) { return *text = last_error.c_str(), 0; }
int cuDeviceGetCount(int *count) { return *count = devices, 0; }
int cuDeviceGet(int *device, int ordinal) {
  auto find = [&] {
    ordinal >= 0 && ordinal < devices ? void(*device = ordinal) : fail(INVALID_DEVICE, "no such device");
  };
  return guarded(__func__, find, false);
}
int cuDeviceGetName(char *name, int length, int) { return snprintf(name, length, "gpusim"), 0; }
int cuDeviceGetAttribute(int *value, int attribute, int) {
  auto look_up = [&] {
    const std::map<int, int> known = {
        {16, multiprocessors}, {75, capability / 10}, {76, capability % 10}, {97, most_shared}};
    if (!known.contains(attribute)) fail(INVALID_VALUE, "cannot simulate the attribute %d", attribute);
    *value = known.at(attribute);
  };
  return guarded(__func__, look_up, false);
}
int cuDevicePrimaryCtxRetain(u64 *context, int) { return *context = CONTEXT, 0; }
int cuCtxPushCurrent_v2(u64 context) {
  auto push = [&] { context == CONTEXT ? void(contexts_pushed++) : fail(INVALID_CONTEXT, "invalid context"); };
  return guarded(__func__, push, false);
}
int cuCtxPopCurrent_v2(u64 *context) {
  return guarded(__func__, [&] { contexts_pushed--, *context = CONTEXT; });
}
int cuCtxSynchronize() { return guarded(__func__, finish_all); }

int cuStreamCreate(u64 *stream, unsigned) {
  return guarded(__func__, [&] { *stream = streams.add(std::make_shared<Stream>()); });
}
int cuStreamDestroy_v2(u64 stream) {
  return guarded(__func__, [&] { finish(*streams[stream]), streams.remove(stream); });
}
int cuStreamSynchronize(u64 stream) {
  return guarded(__func__, [&] { finish(*streams[stream]); });
}
int cuEventCreate(u64 *event, unsigned) {
  return guarded(__func__, [&] { *event = events.add({}); });
}
int cuEventDestroy_v2(u64 event) {
  return guarded(__func__, [&] { events.remove(event); });
}
int cuEventRecord(u64 event, u64 stream) {
  return guarded(__func__, [&] { events[event] = {streams[stream], streams[stream]->queued}; });
}
int cuEventSynchronize(u64 event) {
  return guarded(__func__, [&] { events[event].finish(); });
}
int cuStreamWaitEvent(u64 stream, u64 event, unsigned) {
  return guarded(__func__, [&] { enqueue(stream, [awaited = events[event]] { awaited.finish(); }); });
}

int cuMemAlloc_v2(u64 *address, size_t size) {
  return guarded(__func__, [&] { *address = allocate(size); });
}
// CUDA does not promise that freeing waits for the work that uses the memory, so here it does not.
int cuMemFree_v2(u64 address) {
  return guarded(__func__, [&] { release(address); });
}
int cuMemHostAlloc(u8 **start, size_t size, unsigned) {
  return guarded(__func__, [&] {
    if (!size) fail(INVALID_VALUE, "an allocation of no bytes");
    if (!(*start = (u8 *)malloc(size))) fail(OUT_OF_MEMORY, "out of host memory");
    pinned[*start] = size;
  });
}
int cuMemFreeHost(u8 *start) {
  return guarded(__func__,
                 [&] { pinned.erase(start) ? free(start) : fail(INVALID_VALUE, "this is not pinned memory"); });
}
// Pinned memory is read when the copy's turn comes, and any other before the call returns.
int cuMemcpyHtoDAsync_v2(u64 to, const u8 *from, size_t size, u64 stream) {
  return guarded(__func__, [&] {
    if (is_pinned(from, size))
      return enqueue(stream, [=] {
        if (!is_pinned(from, size)) fail(ILLEGAL_ADDRESS, "a copy from pinned memory that was freed");
        memcpy(overwritten(to, size), from, size);
      });
    calls["pageable copy"]++;
    if (!is_idle)
      enqueue(stream, [=, data = std::vector(from, from + size)] { memcpy(overwritten(to, size), data.data(), size); });
  });
}
int cuMemcpyDtoHAsync_v2(void *to, u64 from, size_t size, u64 stream) {
  return guarded(__func__, [&] {
    bool was_pinned = is_pinned(to, size);
    if (is_idle) memset(to, 0, size);
    enqueue(stream, [=] {
      if (was_pinned && !is_pinned(to, size)) fail(ILLEGAL_ADDRESS, "a copy to pinned memory that was freed");
      memcpy(to, global_bytes(from, size).data, size);
    });
    if (!was_pinned) calls["pageable copy"]++, finish(*streams[stream]);
  });
}
int cuMemcpyDtoDAsync_v2(u64 to, u64 from, size_t size, u64 stream) {
  return guarded(__func__, [&] { enqueue(stream, [=] { copy(to, from, size); }); });
}
int cuMemcpy3DAsync_v2(const Copy3D *rows, u64 stream) {
  return guarded(__func__, [&] { enqueue(stream, copy_of(*rows)); });
}
int cuMemsetD8Async(u64 to, u8 byte, size_t size, u64 stream) {
  return guarded(__func__, [&] { enqueue(stream, [=] { memset(overwritten(to, size), byte, size); }); });
}

int cuModuleLoadData(u64 *module, const char *image) {
  return guarded(__func__, [&] { *module = modules.add(parse_ptx(ptx_of(image))); });
}
int cuModuleGetFunction(u64 *function, u64 module, const char *name) {
  return guarded(__func__, [&] {
    modules[module].name == name ? void(*function = module) : fail(NOT_FOUND, "no kernel is named %s", name);
  });
}
int cuFuncSetAttribute(u64 function, int attribute, int value) {
  return guarded(__func__, [&] {
    if (attribute != 8 || u32(value) > most_shared)
      fail(INVALID_VALUE, "cannot set the attribute %d to %d", attribute, value);
    modules[function].most_shared = value;
  });
}
int cuLaunchKernel(u64 function, u32 x, u32 y, u32 z, u32 threads, u32 threads_y, u32 threads_z, u32 shared, u64 stream,
                   void **parameters, void **extra) {
  KernelNode kernel{function, {x, y, z}, {threads, threads_y, threads_z}, shared, parameters, extra};
  return guarded(__func__, [&] { enqueue(stream, [launch = launch_of(kernel)] { run(launch); }); });
}
// It counts as cuLaunchKernel, so that a test of how many launches there are sees both kinds.
int cuLaunchKernelEx(const LaunchConfig *config, u64 function, void **parameters, void **extra) {
  return guarded("cuLaunchKernel", [&] {
    KernelNode kernel{function, {}, {}, config->shared, parameters, extra};
    std::copy_n(config->grid, 3, kernel.grid), std::copy_n(config->block, 3, kernel.block);
    Launch launch = launch_of(kernel);
    for (u32 i = 0; i < config->attribute_count; i++) {
      const LaunchAttribute &attribute = config->attributes[i];
      if (attribute.id != PROGRAMMATIC_STREAM_SERIALIZATION)
        fail(INVALID_VALUE, "cannot simulate the launch attribute %u", attribute.id);
      launch.overlaps = attribute.value[0];
    }
    enqueue(config->stream, [launch] { run(launch); });
  });
}

int cuStreamBeginCapture_v2(u64 stream, int) {
  return guarded(__func__, [&] {
    if (streams[stream]->is_capturing) fail(NOT_WHILE_CAPTURING, "a capture during a capture");
    streams[stream]->is_capturing = true;
  });
}
int cuStreamEndCapture(u64 handle, u64 *graph) {
  return guarded(__func__, [&] {
    Stream &stream = *streams[handle];
    if (!stream.is_capturing) fail(INVALID_VALUE, "there is no capture to end");
    *graph = graphs.add(std::move(stream.captured)), stream.captured = {}, stream.is_capturing = false;
  });
}
int cuGraphCreate(u64 *graph, unsigned) {
  return guarded(__func__, [&] { *graph = graphs.add({}); });
}
int cuGraphAddKernelNode_v2(u64 *node, u64 graph, const u64 *after, size_t count, const KernelNode *kernel) {
  return guarded(__func__, [&] { add_node(node, graph, after, count, {.kernel = launch_of(*kernel)}); });
}
int cuGraphAddMemcpyNode(u64 *node, u64 graph, const u64 *after, size_t count, const Copy3D *given, u64 context) {
  return guarded(__func__, [&] {
    if (context != CONTEXT) fail(INVALID_CONTEXT, "invalid context");
    add_node(node, graph, after, count, {copy_of(*given)});
  });
}
int cuGraphAddMemsetNode(u64 *node, u64 graph, const u64 *after, size_t count, const FillNode *given, u64 context) {
  return guarded(__func__, [&] {
    FillNode f = *given;
    if (context != CONTEXT) fail(INVALID_CONTEXT, "invalid context");
    if (f.element_size != 1 || !f.width || f.height != 1) fail(INVALID_VALUE, "cannot simulate such a fill");
    add_node(node, graph, after, count, {[=] { memset(overwritten(f.to, f.width), f.value, f.width); }});
  });
}
int cuGraphAddDependencies_v2(u64 graph, const u64 *from, const u64 *to, const EdgeData *edges, size_t count) {
  return guarded(__func__, [&] {
    for (size_t i = 0; i < count; i++) add_edge(graphs[graph], from[i], to[i], edges ? edges[i] : EdgeData{});
  });
}
int cuGraphInstantiateWithFlags(u64 *executable, u64 graph, u64) {
  return guarded(__func__, [&] {
    for (const Node &node : graphs[graph])
      if (!node.follows_previous) refuse_graph();
    *executable = executables.add(std::make_shared<Graph>(graphs[graph]));
  });
}
int cuGraphLaunch(u64 executable, u64 stream) {
  return guarded(__func__, [&] {
    enqueue(stream, [graph = executables[executable]] {
      for (const Node &node : *graph) node.kernel ? run(*node.kernel) : node.work();
    });
  });
}
int cuGraphDestroy(u64 graph) {
  return guarded(__func__, [&] { graphs.remove(graph); });
}
int cuGraphExecDestroy(u64 executable) {
  return guarded(__func__, [&] { executables.remove(executable); });
}
}
#pragma GCC visibility pop
