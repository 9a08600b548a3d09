// A GPU's memory, blocks, threads and barriers, on one thread of the host.
//
// The threads of a block are fibres, and each runs until it reaches a barrier or a shuffle. Kernels are compiled with
// -fsanitize=thread for the call that it puts before every load and store; those calls come here instead of going to
// the sanitiser. A launch fails if a kernel
//   - touches anything but its stack, the shared memory that the launch asked for, or a live allocation,
//   - makes a misaligned access, or reads what nothing has written,
//   - races: two threads touch one element, not both to read or both atomically, with no barrier of theirs between, or
//   - has threads that wait at different places.

#include <cmath>
#include <csetjmp>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <sys/mman.h>
#include <ucontext.h>

namespace {

constexpr size_t HEAP_BYTES = 1 << 29, SHARED_BYTES = 48 << 10, STACK_BYTES = 1 << 20;
constexpr unsigned MAX_THREADS = 256, WARP = 32;
constexpr uint16_t MANY = 0xffff, ATOMIC = 0xfffe;  // in place of a thread's number

enum State : uint8_t { FREE, UNWRITTEN, WRITTEN };

// Time moves on at each barrier and with each block.
struct Touch { uint32_t read_at, written_at; uint16_t reader, writer; };

struct Region { char* data; size_t size; State* states; Touch* touches; };

struct Words { long long at[MAX_THREADS]; };

template <class T> T* reserved(size_t count) {
  return (T*)mmap(0, count * sizeof(T), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

}  // namespace

unsigned long long shared[SHARED_BYTES / 8];

namespace {

Region heap = {reserved<char>(HEAP_BYTES), HEAP_BYTES, reserved<State>(HEAP_BYTES), reserved<Touch>(HEAP_BYTES)};
Region block_memory = {(char*)shared, 0, reserved<State>(SHARED_BYTES), reserved<Touch>(SHARED_BYTES)};
char* const stacks = reserved<char>(MAX_THREADS * STACK_BYTES);

uint32_t now, launch_began, block_began;
unsigned thread, block;
void (*kernel)();
void* argument;
const Words* words;
char fault[200];

jmp_buf scheduler, fibres[MAX_THREADS];
bool are_fibres_idle;
struct Stop { void* place; bool is_barrier; } stops[MAX_THREADS];  // a null place is the end of the kernel
unsigned long long offered[MAX_THREADS], exchanged[MAX_THREADS];

[[noreturn]] void fail(const char* what) {
  snprintf(fault, sizeof fault, "thread %u of block %u %s", thread, block, what);
  _longjmp(scheduler, 1);
}

__attribute__((noinline)) void wait(void* place, bool is_barrier) {
  stops[thread] = {place, is_barrier};
  if (!_setjmp(fibres[thread])) _longjmp(scheduler, 1);
}

void fibre() {
  for (;;) {
    wait(nullptr, false);
    if (words) ((void (*)(void*, Words))kernel)(argument, *words);
    else ((void (*)(void*))kernel)(argument);
  }
}

// Contexts only give each fibre its stack. Switching them would make a system call.
__attribute__((noinline)) void begin_fibre() {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = {stacks + thread * STACK_BYTES, 0, STACK_BYTES};
  makecontext(&context, fibre, 0);
  if (!_setjmp(scheduler)) setcontext(&context);
}

__attribute__((noinline)) void resume() {
  if (!_setjmp(scheduler)) _longjmp(fibres[thread], 1);
}

bool is_unordered(uint32_t when, uint16_t who, const Region& region) {
  return when == now ? who != thread : &region == &heap && when >= launch_began && when < block_began;
}

void touch(const void* address, size_t size, bool reads, bool writes) {
  const char* const at = (const char*)address;
  if (size_t(at - stacks) < MAX_THREADS * STACK_BYTES) return;
  Region& region = size_t(at - heap.data) < HEAP_BYTES ? heap : block_memory;
  const size_t offset = at - region.data;
  if (offset >= region.size || offset + size > region.size) fail("is outside the GPU's memory");
  if (offset % size) fail("makes a misaligned access");
  for (size_t byte = offset; byte < offset + size; ++byte) {
    if (region.states[byte] == FREE) fail("is outside any allocation");
    if (reads && region.states[byte] == UNWRITTEN) fail("reads what nothing has written");
    region.states[byte] = WRITTEN;
  }
  Touch& last = region.touches[offset];
  const bool is_atomic = reads && writes;
  const bool meets_write = is_unordered(last.written_at, last.writer, region);
  const bool meets_read = is_unordered(last.read_at, last.reader, region);
  if (meets_write && !(is_atomic && last.writer == ATOMIC)) fail("races with a write");
  if (writes && meets_read) fail("races with a read");
  // An access by an earlier block is never forgotten, since nothing can order it.
  if (writes && !meets_write) last.written_at = now, last.writer = is_atomic ? ATOMIC : thread;
  if (!writes && !meets_read) last.read_at = now, last.reader = thread;
  else if (!writes && last.read_at == now) last.reader = MANY;
}

template <class T> T add(T* target, T value) {
  touch(target, sizeof(T), true, true);
  const T old = *target;
  *target = old + value;
  return old;
}

template <class T> T swap(T* target, T assumed, T value) {
  touch(target, sizeof(T), true, true);
  const T old = *target;
  *target = old == assumed ? value : old;
  return old;
}

float flushed(float x) { return std::fpclassify(x) == FP_SUBNORMAL ? std::copysign(0.f, x) : x; }

void run_block(unsigned threads) {
  block_began = ++now;
  memset(block_memory.states, UNWRITTEN, block_memory.size);
  do {
    for (thread = 0; thread < threads && !*fault; ++thread) resume();
    for (unsigned other = 1; other < threads && !*fault; ++other)
      if (stops[other].place != stops[0].place)
        snprintf(fault, sizeof fault, "threads 0 and %u of block %u wait at different places", other, block);
    now += stops[0].is_barrier;
    memcpy(exchanged, offered, sizeof offered);
  } while (stops[0].place && !*fault);
}

}  // namespace

// PTX says that atom.add.f32 flushes subnormals in global memory.
float atomicAdd(float* target, float value) {
  const float old = add(target, 0.f);
  *target = flushed(flushed(old) + flushed(value));
  return old;
}
double atomicAdd(double* target, double value) { return add(target, value); }
unsigned atomicAdd(unsigned* target, unsigned value) { return add(target, value); }
unsigned long long atomicAdd(unsigned long long* target, unsigned long long value) { return add(target, value); }
unsigned atomicCAS(unsigned* target, unsigned assumed, unsigned value) { return swap(target, assumed, value); }
unsigned long long atomicCAS(unsigned long long* target, unsigned long long assumed, unsigned long long value) {
  return swap(target, assumed, value);
}

union Half { _Float16 value; unsigned short bits; };
float unpacked(unsigned short bits) { return Half{.bits = bits}.value; }
unsigned short packed(float x) { return Half{(_Float16)x}.bits; }
unsigned short packed(double x) { return Half{(_Float16)x}.bits; }

extern "C" {

unsigned harness_thread() { return thread; }
unsigned harness_block() { return block; }
void __syncthreads() { wait(__builtin_return_address(0), true); }

unsigned long long harness_shuffle(unsigned long long value, int gap) {
  if (unsigned(gap) >= WARP) fail("shuffles beyond its warp");
  offered[thread] = value;
  wait(__builtin_return_address(0), false);
  return exchanged[thread ^ gap];
}

void __tsan_init() {}
#define HOOKS(size) \
  void __tsan_read##size(void* at) { touch(at, size, true, false); } \
  void __tsan_write##size(void* at) { touch(at, size, false, true); }
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8)

char* harness_heap() { return heap.data; }
State* harness_states() { return heap.states; }
size_t harness_heap_bytes() { return HEAP_BYTES; }

// What went wrong, or nothing. `by_value` is a second argument, or null.
const char* harness_launch(void (*code)(), unsigned blocks, unsigned threads, size_t shared_bytes, void* pointer,
                           const Words* by_value) {
  if (!blocks || !threads || threads > MAX_THREADS || shared_bytes > SHARED_BYTES) return "the launch is invalid";
  for (thread = 0; !are_fibres_idle && thread < MAX_THREADS; ++thread) begin_fibre();
  kernel = code, argument = pointer, words = by_value, block_memory.size = shared_bytes, *fault = 0;
  launch_began = now + 1;
  for (block = 0; block < blocks && !*fault; ++block) run_block(threads);
  are_fibres_idle = !*fault;
  return fault;
}

}
