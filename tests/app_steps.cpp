// How steps are launched: side by side in lanes, and several to a graph.
#include "app/steps.hpp"
#include "extras/lanes.hpp"
#include "trainer_support.hpp"

namespace dl::test {

// Ten, so that some share a lane.
TEST_ON_ALL_DEVICES("steps in lanes give the bytes that they give in turn, after an error too") {
  const Workshop shop;
  const Dataset data = load_dataset({.path = shop.table});
  const auto weights = [&](bool uses_lanes) {
    std::vector<std::unique_ptr<app::Trainer>> trainers;
    std::vector<app::Step> steps;
    for (app::Recipe recipe = app::settled(tiny_recipe(), 96); recipe.seed < 10; ++recipe.seed) {
      const app::Machine machine{device, device == Device::cuda ? best_precision(device) : Precision::f32};
      trainers.push_back(
          std::make_unique<app::Trainer>(recipe, machine, app::choose_architecture(recipe, data.encoding), data.train));
      steps.push_back(plain_step(*trainers.back()));
    }
    const auto work = [&](int64_t number) { steps[number](); };
    for (int round = 0; round < (device == Device::simulated ? 2 : 200); ++round) {
      if (uses_lanes) in_lanes(device, 10, work);
      for (int64_t number = 0; !uses_lanes && number < 10; ++number) work(number);
    }
    std::vector<std::vector<double>> all;
    for (const auto& trainer : trainers) all.push_back(app::masters_of(trainer->model).at("embed.weight").values());
    return all;
  };
  const Driver* usual = &driver(device);
  CHECK_ERROR(in_lanes(device, 2, [](int64_t) { fail("stopped"); }), "stopped");
  CHECK(&driver(device) == usual);
  CHECK((weights(true) == weights(false)));
}

// Of 96 rows, batches of 8 are always whole, and batches of 7 are whole for 13 steps on end.
TEST_ON_ALL_DEVICES("bundles of steps give the bytes of single steps, through short last batches") {
  const Workshop shop;
  const Dataset data = load_dataset({.path = shop.table});
  REQUIRE(data.train.rows() == 96);
  const auto state_after = [&](int64_t batch, int calls, int64_t count) {
    app::Recipe recipe = tiny_recipe();
    recipe.batch = batch, recipe.dropout = 0.1;
    recipe = app::settled(recipe, 96);
    app::Trainer trainer(recipe, {device, best_precision(device)}, app::choose_architecture(recipe, data.encoding),
                         data.train);
    const app::Steps steps(trainer, plain_step, 100'000);
    for (int call = 0; call < calls; ++call) steps.take(count);
    NamedTensors all = trainer.state();
    all.merge(app::masters_of(trainer.model));
    std::vector<std::vector<double>> values;
    for (const auto& [name, tensor] : all) values.push_back(tensor.values());
    return values;
  };
  for (const int batch : {7, 8}) CHECK((state_after(batch, 2, 12) == state_after(batch, 24, 1)));
}

TEST_ON_GPUS("steps go in bundles only in a tiny model's long run on whole batches that are on the card") {
  const Workshop shop;
  const Dataset data = load_dataset({.path = shop.table});
  static int captures = 0;
  const auto captures_for_ten = [&](int64_t width, size_t data_bytes, int64_t planned = 100'000, int64_t batch = 8) {
    const app::Recipe recipe = app::settled({.width = width, .hidden = width, .depth = 1, .batch = batch}, 96);
    app::Trainer trainer(recipe, {device, Precision::f32, data_bytes}, app::choose_architecture(recipe, data.encoding),
                         data.train);
    captures = 0;
    const auto counting_step = [](app::Trainer& t) { return replayed([&t] { ++captures, t.batches.next(); }); };
    app::Steps(trainer, counting_step, planned).take(10);
    return captures;
  };
  CHECK(captures_for_ten(8, 0) == 10);
  CHECK(captures_for_ten(8, 0, 1000) == 1);
  CHECK(captures_for_ten(8, 1) == 1);
  CHECK(captures_for_ten(512, 0) == 1);
  CHECK(captures_for_ten(8, 0, 100'000, 10) == 2);  // the tenth batch is short
}

}  // namespace dl::test
