// Functions of one tensor, and the gate.
#include "cpu/loops.hpp"

namespace dl::cpu {
namespace {

template <typename Job>
bool map(const Job& job) {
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
  return true;
}

bool glu_forward(const GluForwardJob& job) {
  with_compute_type(job.y.type, [&]<typename C>(C) {
    for_each_row_piece(job.rows, job.cols, [&](int64_t row, int64_t col, int64_t count) {
      const Input<C> gate(job.gate, row * job.stride + col, count), up(job.up, row * job.stride + col, count);
      const Output<C> y(job.y, row * job.cols + col, count);
      job.activation.visit([&](auto f) { each(count, [&](int64_t i) { y[i] = gate_value(f, gate[i], up[i]); }); });
    });
  });
  return true;
}

bool glu_backward(const GluBackwardJob& job) {
  with_compute_type(job.dy.type, [&]<typename C>(C) {
    for_each_row_piece(job.rows, job.cols, [&](int64_t row, int64_t col, int64_t count) {
      const int64_t first = row * job.stride + col;
      const Input<C> gate(job.gate, first, count), up(job.up, first, count), dy(job.dy, row * job.cols + col, count);
      const Output<C> dgate(job.dgate, first, count), dup(job.dup, first, count);
      job.activation.visit([&](auto f) {
        each(count, [&](int64_t i) {
          const GateGradients<C> gradients = gate_gradients(f, gate[i], up[i], dy[i]);
          dgate[i] = gradients.gate;
          dup[i] = gradients.up;
        });
      });
    });
  });
  return true;
}

const Loops map_loops{map<UnaryJob>, map<ActivationJob>, glu_forward, glu_backward};

}  // namespace
}  // namespace dl::cpu
