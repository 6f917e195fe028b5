#include "cpu/loops.hpp"
#include "data/gather_job.hpp"

namespace dl::cpu {
namespace {

void gather(const GatherJob& job) {
  with_compute_type(job.mean.type, [&]<typename C>(C) {
    const C *mean = job.mean.as<C>(), *scale = job.scale.as<C>();
    const int64_t row_bytes = std::min(job.cols, piece) * size_of(job.features.type);
    for_each_run(job.batch, rows_per_piece(job.cols), [&](int64_t first, int64_t rows) {
      // A shuffled row is seldom in the cache. Asking for all of them first lets the waits overlap.
      int64_t sources[piece];
      for (int64_t i = 0; i < rows; ++i) {
        sources[i] = job.source_row(*job.position, first + i);
        const char* bytes = (job.features + sources[i] * job.cols).as<char>();
        for (int64_t at = 0; at < row_bytes; at += 64) __builtin_prefetch(bytes + at);
      }
      for (int64_t row = first; row < first + rows; ++row) {
        const int64_t source = sources[row - first], words = job.target_words;
        const Input<C> features(job.features, source * job.cols, job.cols);
        const Output<C> x(job.x, row * job.cols, job.cols);
        each(job.cols, [&](int64_t i) { x[i] = (features[i] - mean[i]) * scale[i]; });
        if (words > 0) memcpy(job.y + row * words, job.targets + source * words, words * sizeof(uint32_t));
      }
    });
  });
  *job.position = advanced(*job.position, job.stride, job.rows);
}

const Loops gather_loops{gather};

}  // namespace
}  // namespace dl::cpu
