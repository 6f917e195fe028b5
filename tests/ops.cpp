// Every op of the table: against finite differences, and on each device against the reference.
#include "check/trial.hpp"
#include "ops/raw.hpp"
#include "support.hpp"

using namespace dl;
using namespace dl::check;

namespace {

constexpr DType float_types[] = {DType::f64, DType::f32, DType::bf16, DType::f16, DType::e4m3, DType::e5m2};

void check_in_all_types(Device device, std::initializer_list<Topic> topics, Size size, int offset = 0) {
  for (const Op& op : ops()) {
    if (std::find(topics.begin(), topics.end(), op.topic) == topics.end()) continue;
    for (const DType type : float_types) {
      const Trial trial{size, type, device, offset};
      if (applies(op, trial)) CHECK(check::check(op, trial) == "");
    }
  }
}

void check_on_usual_sizes(Device device, std::initializer_list<Topic> topics) {
  check_in_all_types(device, topics, {7, 13, 5});
  check_in_all_types(device, topics, {8, 32, 16});
  check_in_all_types(device, topics, {3, 16, 8}, 1);
  check_in_all_types(device, topics, {0, 8, 8});
}

void check_named(Device device, std::initializer_list<const char*> names, std::initializer_list<Size> sizes) {
  for (const char* name : names) {
    for (const Size size : sizes) {
      for (const DType type : {DType::f32, DType::bf16}) {
        const Trial trial{size, type, device};
        if (applies(find_op(name), trial)) CHECK(check::check(find_op(name), trial) == "");
      }
    }
  }
}

using Values = std::vector<double>;

// A NaN or an infinity must meet its like.
void check_close(const Tensor& found, const Tensor& expected, double tolerance) {
  const auto is_close = [=](double a, double b) {
    return a == b || (a != a && b != b) || std::fabs(a - b) < tolerance * (1 + std::fabs(b));
  };
  CHECK(std::ranges::equal(found.values(), expected.values(), is_close));
}

}  // namespace

TEST_ON(cpu, "every gradient matches finite differences") {
  for (const Op& op : ops()) {
    const Size size{3, 5, 4};
    const std::vector<Input> described = op.inputs(size);
    const Tensors all = make_inputs(op, {size});
    const auto gets_gradient = [&](size_t i) { return described[i].role <= Role::weight; };

    Tensors varied;
    for (size_t i = 0; i < all.size(); ++i) {
      if (gets_gradient(i)) varied.push_back(all[i]);
    }
    if (varied.empty() || !is_floating(op.function(all).dtype())) continue;
    const auto function = [&](const Tensors& nudged) {
      Tensors inputs = all;
      for (size_t i = 0, next = 0; i < all.size(); ++i) inputs[i] = gets_gradient(i) ? nudged[next++] : all[i];
      return op.function(inputs);
    };
    const GradcheckResult result = gradcheck(function, varied);
    CHECK_MESSAGE(result.passed, op.name, ": ", result.message);
  }
}

TEST_ON_ALL_DEVICES("arithmetic matches the reference") { check_on_usual_sizes(device, {Topic::arithmetic}); }
TEST_ON_ALL_DEVICES("unary functions match the reference") { check_on_usual_sizes(device, {Topic::unary}); }
TEST_ON_ALL_DEVICES("gates match the reference") { check_on_usual_sizes(device, {Topic::gate}); }
TEST_ON_ALL_DEVICES("shape ops match the reference") { check_on_usual_sizes(device, {Topic::shape}); }
TEST_ON_ALL_DEVICES("reductions match the reference") { check_on_usual_sizes(device, {Topic::reduction}); }
TEST_ON_ALL_DEVICES("softmax and losses match the reference") {
  check_on_usual_sizes(device, {Topic::softmax, Topic::loss});
}
TEST_ON_ALL_DEVICES("norms match the reference") { check_on_usual_sizes(device, {Topic::norm}); }
TEST_ON_ALL_DEVICES("products match the reference") { check_on_usual_sizes(device, {Topic::product, Topic::linear}); }
TEST_ON_ALL_DEVICES("blocks match the reference") { check_on_usual_sizes(device, {Topic::block, Topic::stack}); }
TEST_ON_ALL_DEVICES("updates and batches match the reference") {
  check_on_usual_sizes(device, {Topic::update, Topic::data, Topic::ranks});
}

TEST_ON_ALL_DEVICES("ops are right at their edges") {
  for (const Op& op : ops()) {
    for (const Edge& edge : op.edges) {
      for (const DType type : {DType::f32, DType::bf16})
        CHECK(check::check(op, {{7, 13}, type, device, 0, &edge}) == "");
    }
  }
}

TEST_ON_ALL_DEVICES("elementwise ops are right over many blocks") {
  check_named(device,
              {"multiply", "add by a row", "exp", "silu", "glu silu", "dropout", "transpose", "transpose a stack",
               "where", "slice columns", "concatenate rows", "adamw"},
              {{1, 1}, {2, 1025}, {3, 1777}, {67, 264}});
  check_named(device, {"glu gelu_tanh"}, {{2, 1025}, {70'000, 3}, {0, 8}});
}

TEST_ON_ALL_DEVICES("ops along an axis are right on long rows and on many rows") {
  const auto names = {"sum",
                      "max",
                      "mean of rows",
                      "sum of columns",
                      "max of columns",
                      "argmax of rows",
                      "softmax of rows",
                      "log_softmax of rows",
                      "smoothed cross_entropy",
                      "mse",
                      "rms_norm",
                      "layer_norm",
                      "sgd with clipping"};
  check_named(device, names, {{1, 2 * 1024 + 8}, {3, 1031}, {5, 256}, {261, 10}});
  if (device != Device::simulated) check_named(device, names, {{4099, 33}, {3, 50'257}, {300, 1024}, {9, 8192}});
  const int64_t many = 300 * std::max(driver(device).card.multiprocessors, 1) + 1;
  check_named(device, {"smoothed cross_entropy"}, {{many, 1}, {many, 10}, {many, 47}, {many, 64}});
  check_named(device, {"sum of columns", "argmax of columns", "argmax of the middle axis"}, {{150, 12}});
  if (device != Device::simulated) check_named(device, {"sum of columns", "argmax of columns"}, {{70, 4100}});
  check_named(device, {"sum", "argmax of rows", "argmax of the middle axis", "layer_norm"}, {{2, 20'011}});
}

TEST_ON_ALL_DEVICES("a softmax along any axis is that of the transpose's rows") {
  for (const Shape& shape : {Shape{2, 5, 64}, Shape{3, 1, 65}, Shape{1, 7, 300}, Shape{2, 9, 1}}) {
    Values logits = uniform(shape, -90, 90).values();
    logits[1] = -INFINITY;
    const Tensor dy = uniform(shape, -1, 1, DType::f32, device);
    for (const auto function : {softmax, log_softmax}) {
      const Tensor x = Tensor::from(logits, shape, DType::f32, device).requires_grad();
      const Tensor same = x.detach().requires_grad();
      const Tensor y = function(x, 1), expected = transpose(function(transpose(same, 1, 2), 2), 1, 2);
      for (const Tensor& result : {y, expected}) sum(result * dy).backward();
      check_close(y, expected, 1e-5);
      check_close(x.grad(), same.grad(), 1e-5);
    }
  }
}

TEST_ON(cpu, "a transpose of several tiles puts each element in its place") {
  const int64_t rows = 131, cols = 35;
  for (const DType type : {DType::u8, DType::bf16, DType::f32, DType::f64}) {
    const Tensor x = uniform({2, rows, cols}, 0, 255, type);
    const Values before = x.values();
    Values expected(before.size());
    for (int64_t i = 0; i < x.count(); ++i) {
      expected[(i / (rows * cols) * cols + i % cols) * rows + i / cols % rows] = before[i];
    }
    CHECK(transpose(x, 1, 2).values() == expected);
  }
}

TEST_ON(cpu, "a row's last vector neither drops nor repeats an element") {
  for (int64_t cols = 1; cols <= 50; ++cols) {
    const Tensor spread = Tensor::from({1, 2, 3}, {3, 1}) * (arange(cols, DType::f32) + 1);
    const double total = static_cast<double>(cols * (cols + 1)) / 2;
    CHECK(sum(spread, 1).values() == Values{total, 2 * total, 3 * total});
  }
}

TEST_CASE("the CPU's own exponential has a float's precision, down to 0") {
  double worst = 0;  // in units of the last place
  for (int i = 0; i < 110'000; ++i) {
    const float x = -0.001F * static_cast<float>(i), want = std::exp(x);
    worst = std::max(worst, std::fabs(exp_of_negative(x) - std::exp(double{x})) / (std::nextafter(want, 2.F) - want));
  }
  CHECK(worst < 1.5);
  CHECK(exp_of_negative(0.F) == 1);
  CHECK(exp_of_negative(-INFINITY) == 0);
  CHECK(std::isnan(exp_of_negative(NAN)));
}

TEST_ON(cpu, "an f64 product is the sum of its terms, with whole tiles and with ragged ones") {
  for (const auto& [m, n, k] : {std::array<int64_t, 3>{6, 8, 1}, {5, 9, 3}, {13, 7, 4}, {43, 29, 700}}) {
    const Tensor a = uniform({m, k}, -1, 1, DType::f64), b = uniform({k, n}, -1, 1, DType::f64);
    const Tensor expected = sum(a.view({m, k, 1}) * b, 1);
    check_close(raw::times(a, b), expected, 1e-12);
    check_close(raw::times_transposed(a, transpose(b)), expected, 1e-12);
    check_close(raw::transposed_times(transpose(a), b, false), expected, 1e-12);
  }
}

TEST_ON_ALL_DEVICES("tests of bytes are right in whole vectors, in tails and under broadcasting") {
  for (const int64_t cols : {16, 37}) {
    const auto draw = [&](const Shape& shape) { return (uniform(shape, 0, 4, DType::u8) * 85).to(device); };
    const auto wide = [](const Tensor& x) { return cast(x.to(Device::cpu), DType::f32); };
    const Tensor a = draw({3, cols});
    for (int i = 0; i < math::BinaryFunction::count; ++i) {
      const auto f = math::BinaryFunction::at(i);
      if (!math::gives_mask(f)) continue;
      CHECK(apply_binary(f, 170, a).values() == apply_binary(f, 170, wide(a)).values());
      for (const Tensor& b : {draw({3, cols}), draw({cols}), draw({3, 1})}) {
        CHECK(apply_binary(f, a, b).values() == apply_binary(f, wide(a), wide(b)).values());
      }
    }
  }
}

TEST_ON_ALL_DEVICES("seeded random numbers are those of their formula, to the last bit") {
  constexpr int64_t count = 40'003;
  driver(device).card.multiprocessors = 1;  // so that some threads draw a second vector
  for (const DType type : {DType::f32, DType::bf16, DType::f16}) {
    for (const bool is_normal : {false, true}) {
      manual_seed(7);
      const uint64_t key = KeySource(random_stream()).next();
      const Tensor drawn = is_normal ? normal({count}, type, device) : uniform({count}, 0, 1, type, device);
      Values expected(count);
      for (int64_t i = 0; i < count; ++i) expected[i] = is_normal ? random_normal(key, i) : random_uniform(key, i);
      CHECK(same_bytes(drawn, Tensor::from(expected, {count}, type, device)));
    }
  }
}

TEST_ON(cuda, "large products are right whichever of their sizes is padded") {
  choose_kernels("unfused");
  check_named(device, {"matmul", "linear wide", "linear without bias"},
              {{257, 259, 261}, {264, 259, 264}, {259, 264, 264}, {264, 264, 261}});
  choose_kernels("best");
}

TEST_ON_ALL_DEVICES("a view that starts one element in gives the bytes of an aligned copy") {
  for (const char* name : {"add", "multiply by a number", "exp", "gelu", "glu gelu_tanh", "cast to bf16", "dropout"}) {
    for (const DType type : {DType::f32, DType::bf16}) {
      const Tensors aligned = run(find_op(name), {{1, 9}, type, device}),
                    view = run(find_op(name), {{1, 9}, type, device, 1});
      for (size_t i = 0; i < aligned.size(); ++i) CHECK_MESSAGE(same_bytes(aligned[i], view[i]), std::string(name));
    }
  }
}

TEST_CASE("the comparison fails on NaN, on a small error and on a wrong shape") {
  const auto differs = [](double got, double want, DType type) {
    return !compare(Tensor::from({1, got}, {2}, type), Tensor::from({1, want}, {2}, DType::f64), {type}).empty();
  };
  CHECK(differs(NAN, 1, DType::f32));
  CHECK(differs(1, NAN, DType::f32));
  CHECK(differs(NAN, NAN, DType::f32));
  CHECK(differs(INFINITY, 1, DType::f32));
  CHECK(differs(1, INFINITY, DType::f32));
  CHECK(differs(1, 1 + 1e-14, DType::f64));
  CHECK(differs(1, 1 + 2e-6, DType::f32));
  CHECK(differs(1, 1 + 0x1p-7, DType::bf16));
  CHECK(differs(1, 2, DType::i32));
  CHECK_FALSE(differs(1, 1 + 0x1p-9, DType::bf16));
  CHECK_FALSE(differs(INFINITY, 1e6, DType::f16));
  CHECK(compare(ones({2, 3}), ones({3, 2}), {}) == "its shape is [2, 3], not [3, 2]");
  CHECK(
      compare(Tensor::from({1, 1, 7, 8}, {2, 2}), ones({2, 2}), {}).starts_with("at [1, 0] it is 7, and should be 1"));
}
