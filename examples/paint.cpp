// A network learns to paint a picture: from the place of a pixel to its colour. The result shows its work as training
// goes on, with the original last.
//   make examples && build/examples/paint [PICTURE] [painted.png]
#include <iostream>

#include "data/picture.hpp"
#include "daylight.hpp"

using namespace dl;

namespace {

constexpr int64_t side = 160, pixels = side * side, waves = 32, steps = 1500;

// The place of each pixel as (x, y), from 0 to 1.
Tensor make_places() {
  std::vector<double> places;
  for (int row = 0; row < side; ++row) {
    for (int column = 0; column < side; ++column) places.insert(places.end(), {1.0 * column / side, 1.0 * row / side});
  }
  return Tensor::from(places, {pixels, 2});
}

// Something to paint when no picture is given: a sun over hills. Colours go from 0 to 1.
Tensor sunrise(const Tensor& places) {
  const Tensor x = slice(places, 1, 0, 1), y = slice(places, 1, 1, 2);
  const auto colour = [](double red, double green, double blue) { return Tensor::from({red, green, blue}, {3}); };
  Tensor scene = colour(0.2, 0.4, 0.85) + y * colour(0.8, 0.4, -0.4);
  scene = where(square(x - 0.62) + square(y - 0.45) < 0.03, colour(1, 0.85, 0.3), scene);
  scene = where(y > 0.62 + 0.07 * sin(9 * x), colour(0.3, 0.55, 0.35), scene);
  return where(y > 0.8 + 0.05 * cos(13 * x), colour(0.1, 0.3, 0.2), scene);
}

Tensor read_colours(const std::string& path) {
  const Picture picture = resized(load_picture(path), {side, side, 3});
  return Tensor::from({picture.pixels.begin(), picture.pixels.end()}, {pixels, 3}) / 255;
}

}  // namespace

int main(int argc, char** argv) try {
  const Device device = best_device();
  const Tensor places = make_places();
  const Tensor colours = argc > 1 ? read_colours(argv[1]) : sunrise(places);
  // From x and y alone, a network learns fine detail very slowly. Waves in random directions give it some to build
  // with.
  const Tensor phases = matmul(places, 12 * normal({2, waves}));
  const Tensor features = concatenate({sin(phases), cos(phases)}, 1);

  Sequential model{Linear(2 * waves, 64), GatedBlock(64, 128), GatedBlock(64, 128), Linear(64, 3)};
  model.to(device);
  AdamW optimizer(model.parameters(), {.lr = 5e-3, .schedule = Schedule::cosine(steps)});
  Batches batches(features, colours, {.size = 512, .device = device});
  const auto step = replayed([&] {
    const auto [x, y] = batches.next();
    optimizer.zero_grad();
    mse(model(x), y).backward();
    optimizer.step();
  });

  std::vector<Tensor> panels;
  for (int64_t done = 1; done <= steps; ++done) {
    step();
    if (done != 20 && done != 100 && done != steps) continue;
    const NoGrad no_grad;
    const Tensor painting = model(features.to(device)).to(Device::cpu);
    std::cout << "step " << done << ": mean squared error " << mse(painting, colours).item() << "\n";
    panels.push_back(reshape(painting, {side, side, 3}));
  }
  panels.push_back(reshape(colours, {side, side, 3}));

  const std::string path = argc > 2 ? argv[2] : "painted.png";
  const std::vector<double> strip = round(255 * clamp(concatenate(panels, 1), 0, 1)).values();
  save_png(path, {{static_cast<int>(side * panels.size()), side, 3}, {strip.begin(), strip.end()}});
  std::cout << "see " << path << "\n";
} catch (const Error& error) {
  std::cerr << "error: " << error.what() << "\n";
  return 1;
}
