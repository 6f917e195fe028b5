// A first Linear merged with the block after it.
#include "fused/rules.hpp"
#include "model_support.hpp"

using namespace dl;
using namespace dl::check;
using namespace dl::test;

namespace {

// While it lives, merging pays for any shape.
class AlwaysMerge {
 public:
  explicit AlwaysMerge(Device device) : rule_(rules(device).at(Kernels::merged_layers)), before_(rule_) {
    rule_.pays = [](const LayerShape&) { return true; };
  }
  ~AlwaysMerge() { rule_ = before_; }

 private:
  Rule& rule_;
  Rule before_;
};

bool is_merged(const Sequential& model, const Tensor& x) {
  const Profile profile;
  model(x);
  return std::ranges::any_of(profile.notes,
                             [](const std::string& note) { return holds(note, ": merged first layers"); });
}

}  // namespace

// Narrower models would go to the whole stack.
TEST_ON_GPUS("merged layers are right, gated or not, and with or without more layers") {
  if (!has_stack(device)) return;
  const AlwaysMerge always(device);
  for (const Model& m : {Model{21, 13, 264, 24, 1, 3}, {9, 8, 264, 16, 1, 0, false, 0.25}, {5, 7, 272, 8, 2, 2}}) {
    const Run run(m, device, Precision::bf16);
    CHECK(is_merged(run.model, run.x));
    check_model(m, device, Precision::bf16, "best", {});
    const Tensor y = run.pass();
    const NoGrad no_grad;
    if (m.dropout == 0) CHECK(same_bytes(run.model(run.x), y));
  }
  driver(device).card.multiprocessors = 2;
  check_update<SGD>({19, 5, 264, 24, 1, 0}, device);
}

TEST_ON_GPUS("merged layers take rows in any shape, and a Linear without a bias") {
  if (!has_stack(device)) return;
  const AlwaysMerge always(device);
  const auto results = [](Device on, Precision precision) {
    manual_seed(1);
    const GatedBlock block(264, 16);
    Sequential model{Linear(6, 264, Activation::identity, false), block};
    model.to(on, precision);
    const Tensor x = cast((round(normal({2, 5, 6}) * 16) / 16).to(on), dtype_of(precision)), y = model(x);
    CHECK(is_merged(model, x) == (on != Device::cpu));
    mse(y, ones(y.shape(), compute_type(y.dtype()), on)).backward();
    return std::vector{y.detach(), model.parameters()[0].grad(), block.gain.grad(), block.expand.grad()};
  };
  const std::vector<Tensor> want = results(Device::cpu, Precision::f64), got = results(device, Precision::bf16);
  for (size_t i = 0; i < want.size(); ++i)
    CHECK_MESSAGE(distance(got[i], want[i]) < std::sqrt(30.0) * unit_roundoff(DType::bf16), "tensor ", i);
}

TEST_ON_GPUS("layers are not merged in f16, on ragged rows, without a first Linear, if frozen, or against --kernels") {
  if (!has_stack(device)) return;
  const AlwaysMerge always(device);
  const auto merges = [&](const Model& m, Precision precision = Precision::bf16) {
    const Run run(m, device, precision);
    return is_merged(run.model, run.x);
  };
  CHECK_FALSE(merges({2, 4, 264, 8, 1, 0}, Precision::f16));
  CHECK_FALSE(merges({2, 4, 265, 8, 1, 0}));
  CHECK_FALSE(merges({2, 4, 264, 9, 1, 0}));
  CHECK_FALSE(merges({2, 0, 264, 8, 2, 0}));
  CHECK_FALSE(merges({2, 4, 264, 8, 0, 2}));
  const Run frozen({2, 4, 264, 8, 1, 0}, device, Precision::bf16);
  frozen.model.parameters().back().freeze();
  CHECK_FALSE(is_merged(frozen.model, frozen.x));
  for (const char* kernels : {"unfused", "18=wide"}) {
    choose_kernels(kernels);
    CHECK_FALSE(merges({2, 4, 264, 8, 1, 0}));
  }
}

TEST_ON_GPUS("a block in fp8 forgets its ranges when it is trained merged") {
  if (!has_stack(device)) return;
  const Run run({16, 4, 272, 16, 1, 0}, device, Precision::fp8);
  const auto largest_range = [&] {
    for (const auto& [name, tensor] : run.model.state()) {
      if (name.ends_with("fp8_ranges")) return max(tensor).item();
    }
    return -1.0;
  };
  const Tensor in_fp8 = run.model(run.x);
  const AlwaysMerge always(device);
  {
    const NoGrad no_grad;
    CHECK(is_merged(run.model, run.x));
  }
  CHECK(largest_range() > 0);
  run.pass();
  CHECK(largest_range() == 0);
  CHECK_NOTHROW(mse(in_fp8, run.target).backward());
}

TEST_ON_GPUS("merging pays for a long batch of narrow inputs, and less often in fp8") {
  const auto pays = [&](int64_t rows, int64_t inputs, int64_t width, bool in_fp8) {
    return rules(device)
        .at(Kernels::merged_layers)
        .pays({rows, inputs, 2 * width, width, true, true, DType::bf16, in_fp8});
  };
  CHECK(pays(4096, 200, 1024, false));
  CHECK_FALSE(pays(256, 200, 1024, false));
  CHECK_FALSE(pays(4096, 1000, 1024, false));
  CHECK_FALSE(pays(4096, 200, 1024, true));
  CHECK(pays(16384, 200, 4096, true));
}

TEST_ON(cuda, "merged layers are right on a whole card, and the planner takes them") {
  if (!has_stack(device)) return;
  const Model m{8200, 30, 1024, 1408, 1, 10};
  const Run run(m, device, Precision::bf16);
  CHECK(is_merged(run.model, run.x));
  check_model(m, device, Precision::bf16, "best", {});
  check_update<SGD>({8200, 30, 1024, 1408, 2, 10}, device);
}
