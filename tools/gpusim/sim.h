// What the parts of the simulator share: decoded code, the state of a warp, and device memory.
#pragma once
#include <cstdint>
#include <cstring>
#include <deque>
#include <initializer_list>
#include <map>
#include <string>
#include <string_view>
#include <vector>

using u8 = uint8_t;
using u16 = uint16_t;
using u32 = uint32_t;
using u64 = uint64_t;
using s16 = int16_t;
using s32 = int32_t;
using s64 = int64_t;
using Words = std::initializer_list<std::string_view>;

constexpr u32 FULL = ~0u;
constexpr u64 SHARED_START = 1024, SHARED_WINDOW = 1ull << 32, LOCAL_WINDOW = 2ull << 32;
#define ALL_LANES(l) for (int l = 0; l < 32; l++)
#define LANES(l, mask) for (u32 rest_ = (mask), l; rest_ && (l = __builtin_ctz(rest_), true); rest_ &= rest_ - 1)

// `code` is the CUresult that the driver call returns.
enum Code {
  INVALID_VALUE = 1,
  OUT_OF_MEMORY = 2,
  NO_DEVICE = 100,
  INVALID_DEVICE = 101,
  INVALID_IMAGE = 200,
  INVALID_CONTEXT = 201,
  INVALID_PTX = 218,
  INVALID_HANDLE = 400,
  NOT_FOUND = 500,
  ILLEGAL_ADDRESS = 700,
  MISALIGNED = 716,
  LAUNCH_FAILED = 719,
  NOT_WHILE_CAPTURING = 900
};
struct Fault {
  Code code;
  std::string text;
};
[[noreturn, gnu::format(printf, 2, 3)]] void fail(Code code, const char *format, ...);
long setting(const char *name, long otherwise);
inline const int capability = setting("GPUSIM_ARCH", 90);

// A lane holds its value in the low bits; a predicate is the lowest bit.
struct alignas(64) Register {
  u64 v[32];
};
template <class T>
T from_bits(u64 bits) {
  T value;
  memcpy(&value, &bits, sizeof value);
  return value;
}
template <class T>
u64 to_bits(T value) {
  if constexpr (std::is_same_v<T, float>) return __builtin_bit_cast(u32, value);
  else if constexpr (std::is_same_v<T, double>) return __builtin_bit_cast(u64, value);
  else return u64(value);
}
inline u64 extend(u64 x, int bits, bool is_signed) {
  return is_signed ? u64(s64(x << (64 - bits)) >> (64 - bits)) : x << (64 - bits) >> (64 - bits);
}
inline float from_half(u64 bits, bool is_bf16) {
  return is_bf16 ? from_bits<float>(bits << 16) : float(from_bits<_Float16>(bits));
}

struct Type {
  char kind = 0;  // b, u, s, f, p(redicate), B(float) or t(f32)
  int bits = 0, count = 1;
  bool is_float() const { return kind == 'f' || kind == 'B' || kind == 't'; }
};
bool parse_type(std::string_view name, Type &type);
enum class Space { generic, global, shared, local, parameter };
enum class Flow { next, branch, call, ret, exit, barrier };

struct Warp;
struct Instruction;
using Handler = void (*)(Warp &, const Instruction &, u32 lanes);
struct Instruction {
  Handler run = nullptr;
  std::vector<int> r;            // every operand in order, with vectors flattened; constants have registers too
  int guard = -1, rounding = 0;  // 0 is to nearest
  Flow flow = Flow::next;
  bool negated = false, needs_whole_warp = false, ftz = false, saturate = false;
  Space space = Space::generic;
  Type type, source;
  int count = 1, mode = 0, target = 0;
  s64 offsets[2] = {};  // of its bracketed operands
};

// An instruction as written. Decoding takes the modifiers that it understands, and any other is an error.
struct Statement {
  std::string opcode;
  std::vector<std::string> modifiers;
  std::vector<Type> types;
  std::vector<int> widths;  // how many registers each operand has
  bool take(std::string_view modifier);
  int choose(Words choices);  // its place, or -1
};
Handler decode_arithmetic(Statement &, Instruction &);
Handler decode_memory(Statement &, Instruction &);
Handler decode_collective(Statement &, Instruction &);

struct Module {
  std::string name;
  std::vector<Instruction> code;
  std::vector<std::string> text;
  std::map<u64, int> constants;
  std::map<std::string, int> specials;
  std::vector<std::pair<u32, u32>> parameters;  // offset and size
  u32 registers = 0, entry = 0, parameter_bytes = 0, local_bytes = 0;
  u32 required_threads = 0, most_threads = 1024, most_shared = 48 << 10;
};
Module parse_ptx(const std::string &ptx);

struct Counts {
  u64 instructions, mma_flops, load_bytes, load_sectors, store_bytes, store_sectors, shared_passes, shared_conflicts;
};
struct Launch {
  const Module *module;
  u32 grid[3], threads, shared_bytes;
  std::vector<u8> parameters;
  bool overlaps = false;  // whether it may start before the previous kernel has ended
};
void run_kernel(const Launch &);

// The clock ticks whenever a warp gets its turn. Each byte of global memory remembers when it was last written.
constexpr u32 NEVER = 0, LONG_AGO = 1;
struct Block {
  std::vector<u8> shared, parameters;
  u32 local_bytes, launch_began, block_began, barrier_passed, now;
  bool has_acquired, is_counting;
  Counts counts;
};
struct PendingCopy {
  u8 *target;
  u32 size, group;
  u8 data[16];
};
struct Warp {
  Block *block;
  Register *registers;
  u8 *local;
  u32 index, live, pc[32], groups_committed;
  u32 yet_to_wait;  // the lanes for which the previous kernel may still be running
  u8 carry[32];
  std::deque<PendingCopy> copies;
  u64 *operator[](int r) { return registers[r].v; }
  void set(int r, const Register &value, u32 lanes) {
    if (lanes == FULL) registers[r] = value;
    else LANES(l, lanes) registers[r].v[l] = value.v[l];
  }
};

struct Bytes {
  u8 *data;
  u32 *written;
};
u64 allocate(u64 size);
void release(u64 address);
Bytes global_bytes(u64 address, u64 size);
void forget_write_times();
u8 *shared_bytes(Block &, u64 address, u32 size);
void count_banks(Block &, const u64 *addresses, u32 lanes, u32 size);
