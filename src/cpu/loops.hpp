// What the CPU loops share: threads, and windows onto a buffer in the compute type.
#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <memory_resource>
#include <numeric>
#include <vector>

#include "cpu/vector_forms.hpp"
#include "device/jobs.hpp"
#include "device/registry.hpp"

namespace dl::cpu {

// Work is cut into pieces of about this many elements. Where the cuts fall never depends on the number of threads,
// and sums are taken piece by piece and then in order, so no result does either.
constexpr int64_t piece = 4096;

// Calls body(first, count) for each run of `step` items out of `items`, on all threads if there is enough to do.
void for_each_run(int64_t items, int64_t step, const std::function<void(int64_t, int64_t)>& body);

// Adds up what sum_run(first, count) gives for each run, in their order.
template <typename Sum>
Sum sum_of_runs(int64_t items, int64_t step, const std::function<Sum(int64_t, int64_t)>& sum_run) {
  std::vector<Sum> partial_sums(divide_up(items, step));
  for_each_run(items, step, [&](int64_t first, int64_t count) { partial_sums[first / step] = sum_run(first, count); });
  return std::accumulate(partial_sums.begin(), partial_sums.end(), Sum{});
}

inline int64_t rows_per_piece(int64_t cols) { return divide_up(piece, cols); }

// Calls body(row, first column, count) for each piece of each row.
void for_each_row_piece(int64_t rows, int64_t cols, const std::function<void(int64_t, int64_t, int64_t)>& body);

void convert_run(Buffer from, Buffer to, int64_t count);

// This thread's memory for copies of long rows. malloc() would give it back to the system after each row.
std::pmr::memory_resource& long_rows();

// `count` elements of a buffer, as C. If it holds another type, they are converted into a copy first. So each
// loop is written, and compiled, for float and double alone.
template <typename C>
class Window {
 public:
  Window(Buffer buffer, int64_t first, int64_t count) : place_(buffer ? buffer + first : buffer), count_(count) {
    if (!buffer || buffer.type == dtype_of<C>()) return;
    data_ = count > piece ? static_cast<C*>(long_rows().allocate(count * sizeof(C), 64)) : small_;
  }
  Window(const Window&) = delete;
  ~Window() {
    if (is_copy() && count_ > piece) long_rows().deallocate(data_, count_ * sizeof(C), 64);
  }
  C& operator[](int64_t i) const { return data_[i]; }
  C* data() const { return data_; }
  bool is_copy() const { return data_ != place_.data; }

 protected:
  Buffer place_;
  int64_t count_;
  C* data_ = place_.as<C>();
  alignas(64) mutable C small_[piece];  // on 64 bytes, so that no vector lies across two cache lines
};

template <typename C>
struct Input : Window<C> {
  Input(Buffer buffer, int64_t first, int64_t count) : Window<C>(buffer, first, count) {
    if (this->is_copy()) convert_run(this->place_, {this->data_, dtype_of<C>()}, count);
  }
};

// What is written to it reaches the buffer when it goes out of scope.
template <typename C>
struct Output : Window<C> {
  using Window<C>::Window;
  ~Output() {
    if (this->is_copy()) convert_run({this->data_, dtype_of<C>()}, this->place_, this->count_);
  }
};

// A loop whose turns do not depend on each other, which lets the compiler do several at once.
template <typename Body>
__attribute__((flatten)) void each(int64_t count, Body body) {
#pragma GCC ivdep
  for (int64_t i = 0; i < count; ++i) body(i);
}

// What is left after a loop's whole vectors is done one at a time, and in a short row that is most of the work. So
// this one's last vector overlaps the one before. The body must not mind being repeated.
constexpr int64_t lanes = 16;
template <typename Body>
__attribute__((flatten)) void each_at_least_once(int64_t count, Body body) {
  if (count < lanes) return each(count, body);
  for (int64_t i = 0; i < count; i += lanes) {
    each(lanes, [&, first = std::min(i, count - lanes)](int64_t lane) { body(first + lane); });
  }
}

// The sum of term(i) for i below `count`. Each addition to a running sum waits for the one before, so the terms are
// dealt out to many sums, which lie side by side in vectors. It too may ask for a term twice.
template <typename C, typename Term>
__attribute__((flatten)) C sum_of(int64_t count, Term term) {
  C sums[lanes], sum = 0;
  for (int64_t i = 0; count < lanes && i < count; ++i) sum += term(i);
  if (count < lanes) return sum;
  const int first = int((count - 1) % lanes) + 1;  // this many of the first vector count, and whole vectors follow
  each(lanes, [&](int64_t lane) {
    const C value = term(lane);
    sums[lane] = int(lane) < first ? value : 0;
  });
  for (int64_t i = first; i < count; i += lanes) each(lanes, [&](int64_t lane) { sums[lane] += term(i + lane); });
#pragma GCC unroll 4
  for (int64_t half = lanes / 2; half > 0; half /= 2)
    each(half, [&](int64_t lane) { sums[lane] += sums[half + lane]; });
  return sums[0];
}

// NaN if any of them is. Each comparison waits for the one before, so the line is first folded in two. The halves are
// whole vectors, and may overlap.
template <typename C>
C largest_of(const C* x, int64_t count) {
  const int64_t half = std::min(count, divide_up(count, 16) * 8);
  C largest = -INFINITY;
  int nans = 0;
#pragma omp simd reduction(max : largest) reduction(| : nans)
  for (int64_t i = 0; i < half; ++i) {
    const C a = x[i], b = x[count - half + i], larger = a > b ? a : b;
    largest = larger > largest ? larger : largest;
    nans |= std::isunordered(a, b) ? -1 : 0;
  }
  return nans != 0 ? NAN : largest;
}

// The loop for any MapJob.
template <typename Job>
void map(const Job& job) {
  with_compute_type(job.x.type, [&]<typename C>(C) {
    for_each_run(job.count, piece, [&](int64_t first, int64_t count) {
      const Input<C> x(job.x, first, count), dy(job.dy, first, count);
      const Output<C> out(job.out, first, count);
      job.function.visit([&](auto f) {
        if (job.dy) {
          each(count, [&](int64_t i) { out[i] = dy[i] * f.derivative(x[i]); });
        } else {
          each(count, [&](int64_t i) { out[i] = f.value(x[i]); });
        }
      });
    });
  });
}

// Hands a part of the work to the loop that does such jobs.
template <typename Job>
void delegate(const Job& job) {
  offer_job(Device::cpu, typeid(Job), nullptr, &job);
}

// Each file ends with one of these, which names its loops.
struct Loops {
  Loops(std::initializer_list<Launcher> loops) {
    for (const Launcher& loop : loops) launchers_of(Device::cpu)[loop.job_type].push_back(loop);
  }
};

}  // namespace dl::cpu
