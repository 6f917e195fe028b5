// Runs a grid on one CPU thread. Each GPU thread is a fiber with its own stack, and runs until it ends or must wait at
// a barrier. No thread takes a step that a barrier does not force, so a missing barrier gives a wrong result every
// time.
#undef _FORTIFY_SOURCE  // its longjmp refuses to change stacks
#include <ucontext.h>

#include <algorithm>
#include <csetjmp>
#include <cstring>
#include <memory>
#include <vector>

#include "simulator/cuda.hpp"

namespace dl::gpu {

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace {

constexpr size_t stack_bytes = 128 << 10, guard_bytes = 1024;

struct Barrier {
  int expected = 0, arrived = 0;
  int64_t round = 0;

  void open_if_full() {
    if (arrived < expected) return;
    arrived = 0;
    ++round;
  }
};

struct Warp {
  Barrier barrier;
  alignas(16) char mailboxes[2][32 * 32];  // two sets, since one lane may post again before another has read
};

struct Fiber {
  std::unique_ptr<char[]> stack;
  std::jmp_buf resume;
  bool done = false;
  const Barrier* waits_at = nullptr;
  int64_t waits_in_round = 0;

  bool can_run() const { return !done && (waits_at == nullptr || waits_at->round != waits_in_round); }
};

Fiber fibers[1024];
Warp warps[32];
Barrier block_barrier;
std::jmp_buf scheduler;
int current = 0;
const std::function<void()>* body = nullptr;
alignas(128) char shared[(256 << 10) + 2 * guard_bytes];

void yield() {
  if (_setjmp(fibers[current].resume) == 0) _longjmp(scheduler, 1);
}

void wait_at(Barrier& barrier) {
  fibers[current].waits_at = &barrier;
  fibers[current].waits_in_round = barrier.round;
  ++barrier.arrived;
  barrier.open_if_full();
  yield();
}

// A fiber serves one thread after another. As on a GPU, a thread that has ended is not waited for.
[[noreturn]] void fiber_main() {
  while (true) {
    (*body)();
    fibers[current].done = true;
    for (Barrier* barrier : {&block_barrier, &warps[current / 32].barrier}) {
      --barrier->expected;
      barrier->open_if_full();
    }
    yield();
  }
}

// setcontext() costs a system call, so it only starts a fiber; longjmp() does the switching.
void switch_to(int thread) {
  current = thread;
  threadIdx = {thread % blockDim.x, thread / blockDim.x % blockDim.y, thread / (blockDim.x * blockDim.y)};
  if (_setjmp(scheduler) != 0) return;
  Fiber& fiber = fibers[current];
  if (fiber.stack) _longjmp(fiber.resume, 1);
  fiber.stack.reset(new char[stack_bytes]);
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = fiber.stack.get(), .ss_size = stack_bytes};
  makecontext(&context, fiber_main, 0);
  setcontext(&context);
}

// Lanes and warps start from the middle: so some reader comes too early whether it reads from below or from above.
bool run_warp(int warp, int threads) {
  for (bool ran_at_all = false;; ran_at_all = true) {
    bool ran = false;
    for (int i = 0; i < 32; ++i) {
      const int thread = warp * 32 + (i + 16) % 32;
      if (thread >= threads || !fibers[thread].can_run()) continue;
      switch_to(thread);
      ran = true;
    }
    if (!ran) return ran_at_all;
  }
}

void run_block(int threads) {
  const int warp_count = (threads + 31) / 32;
  block_barrier = {threads};
  for (int warp = 0; warp < warp_count; ++warp) warps[warp].barrier = {std::min(32, threads - 32 * warp)};
  for (int thread = 0; thread < threads; ++thread) {
    fibers[thread].done = false;
    fibers[thread].waits_at = nullptr;
  }
  while (block_barrier.expected > 0) {
    bool ran = false;
    for (int i = 0; i < warp_count; ++i) ran |= run_warp((i + warp_count / 2) % warp_count, threads);
    if (ran) continue;
    for (Fiber& fiber : fibers) fiber.stack.reset();
    fail("a kernel hangs: the threads of a warp wait at different barriers or shuffles");
  }
}

bool untouched(const char* guard) {
  return std::all_of(guard, guard + guard_bytes, [](char byte) { return byte == '\xff'; });
}

}  // namespace

void run_grid(dim3 grid, dim3 block, size_t shared_bytes, const std::function<void()>& thread) {
  body = &thread;
  gridDim = grid;
  blockDim = block;
  for (int64_t i = 0; i < int64_t{grid.x} * grid.y * grid.z; ++i) {
    blockIdx = {i % grid.x, i / grid.x % grid.y, i / grid.x / grid.y};
    std::memset(shared, 0xff, shared_bytes + 2 * guard_bytes);  // NaN, for whoever reads before a write
    run_block(static_cast<int>(block.x * block.y * block.z));
    if (!untouched(shared) || !untouched(shared + guard_bytes + shared_bytes)) {
      fail("a kernel wrote out of bounds, beside its ", shared_bytes, " bytes of shared memory");
    }
  }
}

void* block_shared_memory() { return shared + guard_bytes; }
void __syncthreads() { wait_at(block_barrier); }
void __syncwarp() { wait_at(warps[current / 32].barrier); }
int own_lane() { return current % 32; }
void* warp_mailboxes() { return warps[current / 32].mailboxes[warps[current / 32].barrier.round % 2]; }

}  // namespace dl::gpu
