#include "data/batches.hpp"

#include "data/row_stream.hpp"
#include "ops/create.hpp"
#include "ops/elementwise.hpp"
#include "ops/random.hpp"
#include "ops/reduce.hpp"
#include "tensor/raw.hpp"

namespace dl {
namespace {

Tensor per_column(const Tensor& given, double otherwise, const Tensor& features) {
  if (!given.defined()) return full({features.size(1)}, otherwise, DType::f64);
  if (given.shape() != Shape{features.size(1)}) {
    fail("Batches: mean and std need a number for each column, but got ", describe(features), " and ", describe(given));
  }
  return cast(given.detach().to(Device::cpu), DType::f64);
}

// Integers that are not standardised may be ids, and an id that is rounded is another id.
DType batch_type(const Tensor& features, const BatchOptions& options) {
  const DType own = features.dtype(), usual = dtype_of(options.precision);
  if (is_floating(own) || own == DType::u8 || options.mean.defined() || options.std.defined()) return usual;
  return max(not_equal(cast(cast(features, usual), own), features)).item() == 0 ? usual : own;
}

// The rest of the card is left for the optimizer and the activations, whose size is not known here.
size_t room_for_data(Device device, size_t device_bytes) {
  return device_bytes != 0 ? device_bytes : driver(device).free_bytes() / 4 + memory_use(device).cached / 4;
}

Tensor checked_subset(const Tensor& subset, int64_t rows) {
  const Tensor own = subset.copy_on(Device::cpu);
  const auto is_row = [&](int32_t row) { return row >= 0 && row < rows; };
  const bool is_list = own.dtype() == DType::i32 && own.rank() == 1 && own.count() > 0;
  if (is_list && std::all_of(own.data<int32_t>(), own.data<int32_t>() + own.count(), is_row)) return own;
  fail("Batches: a subset must be a list of i32 row numbers from 0 to ", rows - 1, ", unlike this ", describe(subset));
}

}  // namespace

bool has_room_for(size_t bytes, Device device, size_t device_bytes) {
  return device == Device::cpu || bytes <= room_for_data(device, device_bytes);
}

Batches::Batches(const Tensor& features, const Tensor& targets, const BatchOptions& options) : options_(options) {
  if (features.rank() != 2 || features.count() == 0) fail("Batches: needs rows of features, not ", describe(features));
  if (options.size < 1) fail("Batches: a batch needs at least one row, not ", options.size);
  if (options.part < 0 || options.part >= options.parts) {
    fail("Batches: there is no part ", options.part, " of ", options.parts);
  }
  rows_ = features.size(0);
  if (targets.defined() && (targets.rank() == 0 || targets.size(0) != rows_)) {
    fail("Batches: each row needs a target, but got ", describe(features), " and ", describe(targets));
  }
  if (options.subset.defined()) {
    options_.subset = checked_subset(options.subset, rows_);
    rows_ = options.subset.count();
  }
  dtype_ = batch_type(features, options);
  const DType wide = compute_type(dtype_of(options.precision));
  place_data(features.detach(),
             targets.defined() ? cast(targets.detach(), is_floating(targets.dtype()) ? wide : DType::i32) : targets);

  // A number that f32 cannot hold, such as a time in seconds, must lose its mean before it loses its last digits.
  const DType exact = features.dtype() == DType::u8 || compute_type(features.dtype()) == DType::f32 ? wide : DType::f64;
  mean_ = cast(per_column(options.mean, 0, features), exact).to(options.device);
  scale_ = cast(1 / per_column(options.std, 1, features), exact).to(options.device);
  if (options.std.defined() && max(equal(options.std, 0)).item() != 0) {
    fail("Batches: column ", argmax(equal(options.std, 0), 0).item(), " has a std of 0; give a constant column 1");
  }
  position_ = Tensor::zeros({sizeof(DataPosition)}, DType::u8, options.device);
}

void Batches::place_data(const Tensor& features, const Tensor& targets) {
  const Device device = options_.device;
  const size_t room = room_for_data(device, options_.device_bytes);
  if (features.device() != Device::cpu || has_room_for(features.bytes() + targets.bytes(), device, room)) {
    subset_ = options_.subset.to(device);
    features_ = features.to(device);
    targets_ = targets.to(device);
    return;
  }
  std::vector<Tensor> tensors{features};
  if (targets.defined()) tensors.push_back(targets.to(Device::cpu));
  stream_ = std::make_shared<RowStream>(tensors, order(), device, room);
  features_ = stream_->ring(0);
  if (targets.defined()) targets_ = stream_->ring(1);
}

RowOrder Batches::order() const {
  const BatchOptions& o = options_;
  return {rows_, o.size, o.shuffle, o.seed, o.part, o.parts, o.subset.data<int32_t>()};
}

int64_t Batches::per_epoch() const { return order().per_epoch(); }

bool Batches::are_whole(int64_t count) const {
  return rows_ % options_.size == 0 || progress_->served % per_epoch() + count < per_epoch();
}

double Batches::share() const { return order().shard(std::max<int64_t>(progress_->served - 1, 0)).share; }

void Batches::seek(int64_t batch) {
  const Tensor position = Tensor::empty(position_.shape(), DType::u8);
  *position.data<DataPosition>() =
      stream_ ? DataPosition{0, batch % stream_->slots() * order().most_rows()} : order().shard(batch).position;
  position_.copy_from(position);
  if (stream_) stream_->seek(batch);
  progress_->served = batch;
}

Batch Batches::next() {
  const Shard shard = order().shard(progress_->served);
  const int64_t ahead = follow_replays(shard.whole);
  Batch batch{Tensor::empty({shard.count, features_.size(1)}, dtype_, options_.device), {}};
  if (targets_.defined()) {
    Shape shape = targets_.shape();
    shape[0] = shard.count;
    batch.y = Tensor::empty(shape, targets_.dtype(), options_.device);
  }
  GatherJob job = order().job(shard);
  if (stream_) {  // the host has picked the rows, so the kernel just goes round the ring
    capture::before_launch([stream = stream_, ahead] { stream->take(ahead); });
    job = {.rows = features_.size(0), .batch = shard.count, .stride = order().most_rows()};
  }
  job.subset = subset_.data<int32_t>();
  job.cols = features_.size(1);
  job.position = position_.data<DataPosition>();
  job.features = features_.buffer(), job.mean = mean_.buffer(), job.scale = scale_.buffer(), job.x = batch.x.buffer();
  job.target_words = static_cast<int64_t>(targets_.bytes()) / features_.size(0) / 4;
  job.targets = targets_.data<uint32_t>(), job.y = batch.y.data<uint32_t>();
  raw::run(options_.device, job);
  ++progress_->served;
  return batch;
}

// A graph is right only while the batch that it would take has the size that it was captured with. A step may take
// several batches, and this returns how many it has taken already.
int64_t Batches::follow_replays(int64_t size) {
  if (capture::current() == 0) return 0;
  if (progress_->capture != capture::current()) *progress_ = {progress_->served, capture::current(), progress_->served};
  const int64_t ahead = progress_->served - progress_->served_before_capture;
  if (stream_ && ahead > stream_->most_unread()) {
    fail("Batches: this data is streamed, so a replayed step can take at most ", ahead, " batches of it");
  }
  capture::replay_only_if(
      [=, progress = progress_, order = order()] { return order.shard(progress->served + ahead).whole == size; });
  capture::on_replay([progress = progress_] { ++progress->served; });
  return ahead;
}

}  // namespace dl
