#include "data/batches.hpp"

#include <algorithm>

#include "autograd/elementwise.hpp"
#include "autograd/random.hpp"
#include "backend/backend.hpp"

namespace dl {
namespace {

int64_t size_of_batch(int64_t number, int64_t size, int64_t rows) {
  return std::min(size, rows - number % divide_up(rows, size) * size);
}

Tensor per_column(const Tensor& given, double otherwise, const Tensor& features) {
  if (!given.defined()) return full({features.size(1)}, otherwise, DType::f64);
  if (given.shape() != Shape{features.size(1)}) {
    fail("Batches: mean and std need a number for each column, but got ", describe(features), " and ", describe(given));
  }
  return cast(given.detach().to(Device::cpu), DType::f64);
}

}  // namespace

Batches::Batches(const Tensor& features, const Tensor& targets, const BatchOptions& options) : options_(options) {
  if (features.rank() != 2 || features.count() == 0) fail("Batches: needs rows of features, not ", describe(features));
  if (options.size < 1) fail("Batches: a batch needs at least one row, not ", options.size);
  const DType wide = compute_type(dtype_of(options.precision));
  if (targets.defined()) {
    if (targets.rank() == 0 || targets.size(0) != features.size(0)) {
      fail("Batches: each row needs a target, but got ", describe(features), " and ", describe(targets));
    }
    targets_ = cast(targets.detach(), is_floating(targets.dtype()) ? wide : DType::i32).to(options.device);
  }
  features_ = features.detach().to(options.device);
  mean_ = cast(per_column(options.mean, 0, features), wide).to(options.device);
  scale_ = cast(1 / per_column(options.std, 1, features), wide).to(options.device);
  position_ = Tensor::zeros({sizeof(DataPosition)}, DType::u8, options.device);
}

int64_t Batches::per_epoch() const { return divide_up(features_.size(0), options_.size); }

void Batches::seek(int64_t batch) {
  const Tensor position = Tensor::empty(position_.shape(), DType::u8);
  *position.data<DataPosition>() = {batch / per_epoch(), batch % per_epoch() * options_.size};
  position_.copy_from(position);
  progress_->served = batch;
}

Batch Batches::next() {
  const int64_t rows = features_.size(0), cols = features_.size(1);
  const int64_t size = size_of_batch(progress_->served, options_.size, rows);
  Batch batch{Tensor::empty({size, cols}, dtype_of(options_.precision), options_.device), {}};
  if (targets_.defined()) {
    Shape shape = targets_.shape();
    shape[0] = size;
    batch.y = Tensor::empty(shape, targets_.dtype(), options_.device);
  }
  backend::run(
      options_.device,
      GatherJob{rows, cols, size, options_.shuffle, options_.seed, position_.data<DataPosition>(), features_.buffer(),
                mean_.buffer(), scale_.buffer(), batch.x.buffer(), static_cast<int64_t>(targets_.bytes()) / rows / 4,
                targets_.data<uint32_t>(), batch.y.data<uint32_t>()});
  follow_replays(size);
  ++progress_->served;
  return batch;
}

// A graph is right only while the batch that it would take has the size that it was captured with.
void Batches::follow_replays(int64_t size) {
  if (capture::current() == 0) return;
  if (progress_->capture != capture::current()) *progress_ = {progress_->served, capture::current(), progress_->served};
  const int64_t ahead = progress_->served - progress_->served_before_capture;  // a step may take several
  capture::replay_only_if([=, progress = progress_, full = options_.size, rows = features_.size(0)] {
    return size_of_batch(progress->served + ahead, full, rows) == size;
  });
  capture::on_replay([progress = progress_] { ++progress->served; });
}

}  // namespace dl
