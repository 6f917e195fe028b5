// Day 18's folded and chained products, and its wide tiles.
#include "fused/rules.hpp"
#include "model_support.hpp"

using namespace dl;
using namespace dl::check;
using namespace dl::test;

namespace {

void check_folded(const Model& m, Device device) {
  check_model(m, device, Precision::bf16, "18=folded",
              {{"hidden product", m.depth}, {"output product backward", m.depth}});
}

}  // namespace

// On a card with few SMs, small products get the tiles that large ones would.
TEST_ON_GPUS("folded products are right with each kind of tile") {
  if (!has_stack(device)) return;
  driver(device).card.multiprocessors = 132;
  check_folded({70, 75, 50, 141, 2, 3}, device);
  check_folded({9, 0, 72, 24, 1, 0, false, 0.25}, device);
  check_folded({5, 1100, 40, 300, 1, 2}, device);  // split-K
  check_folded({600, 8, 24, 16, 1, 2}, device);    // and for the gradients
  driver(device).card.multiprocessors = 2;
  check_folded({60, 0, 120, 100, 1, 0}, device);
  check_folded({250, 200, 184, 180, 1, 2}, device);
  check_folded({120, 0, 250, 120, 1, 0}, device);
}

TEST_ON(cuda, "folded products are right on a whole card, and the planner takes them") {
  if (!has_stack(device)) return;
  for (const Model& m : {Model{700, 300, 333, 555, 2, 3},
                         {31, 784, 1024, 2100, 1, 10},
                         {250, 100, 770, 2040, 1, 10},
                         {4000, 64, 190, 380, 1, 10, true, 0.1},
                         {2048, 0, 640, 600, 1, 0, false}}) {
    check_model(m, device, Precision::bf16, "best", {{"output product backward", m.depth}});
  }
  check_update<SGD>({700, 200, 336, 560, 2, 4}, device);
  check_update<SGD>({3000, 200, 136, 200, 1, 4}, device);
}

// One pair of SMs has so many turns that it is paced.
TEST_ON_GPUS("wide tiles are right, for a gate and for an update") {
  if (!has_stack(device)) return;
  driver(device).card.multiprocessors = 2;
  check_model({5, 0, 72, 1300, 1, 0}, device, Precision::f16, "18=wide", {{"gated product", 1}});
  check_model({260, 0, 8, 304, 1, 0, false, 0.25}, device, Precision::bf16, "18=wide", {{"gated product", 1}});
  check_update<AdamW>({19, 0, 136, 152, 1, 0}, device);
  choose_kernels("best");
  if (device == Device::cuda) check_update<AdamW>({4100, 0, 500, 760, 2, 0}, device);
}

// With one SM, a block goes through several tiles, and round its ring.
TEST_ON_GPUS("chained products are right at both widths, gated or not") {
  if (!has_stack(device)) return;
  driver(device).card.multiprocessors = 1;
  for (const Model& m : {Model{140, 20, 141, 75, 2, 3},
                         {9, 0, 200, 130, 1, 0, true, 0.25},
                         {70, 0, 24, 200, 1, 0, false},
                         {17, 12, 256, 40, 1, 2, false, 0.25, Activation::softplus}}) {
    check_model(m, device, Precision::bf16, "18=chained", {{"chained products backward", m.depth}});
  }
}

TEST_ON_GPUS("chained products leave wider rows, and more units than dropout can count, to others") {
  if (!has_stack(device)) return;
  const auto fits = [&](int64_t rows, int64_t width) {
    return rules(device).at(Kernels::chained_products).fits({rows, width, 1024, width, true, true, DType::bf16});
  };
  CHECK(fits((1 << 22) - 1, 256));
  CHECK_FALSE(fits(1 << 22, 256));
  CHECK_FALSE(fits(128, 264));
}

TEST_ON(cuda, "chained products are right on a whole card, and the planner takes them") {
  if (!has_stack(device)) return;
  for (const Model& m : {Model{15'500, 64, 190, 380, 1, 10, true, 0.1},
                         {14'001, 0, 256, 136, 2, 0, false},
                         {30'000, 0, 250, 70, 1, 3}}) {
    check_model(m, device, Precision::bf16, "best", {{"chained products backward", m.depth}});
  }
}

TEST_ON_GPUS("a folded block gives the same bytes in evaluation, and its weights are updated in the epilogue") {
  if (!has_stack(device)) return;
  for (const char* choice : {"18=folded", "18=chained"}) {
    choose_kernels(choice);
    check_update<AdamW>({19, 24, 64, 92, 1, 4}, device);
    const Run run({9, 12, 20, 24, 2, 0}, device, Precision::bf16);
    const Tensor y = run.pass();
    const NoGrad no_grad;
    CHECK(same_bytes(run.model(run.x), y));
  }
}
