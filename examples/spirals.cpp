// Tells two spirals apart, and draws the boundary that the network has found.
//   make examples && build/examples/spirals [spirals.png]
#include <algorithm>
#include <iostream>

#include "data/picture.hpp"
#include "daylight.hpp"

using namespace dl;

namespace {

constexpr int points = 400, steps = 1500, side = 320;

// Points between -1 and 1. The second spiral is the first, turned by half a circle.
Batch make_spirals() {
  std::vector<double> places, labels;
  for (int i = 0; i < points; ++i) {
    const double radius = 0.1 + 0.8 * i / points, angle = 13 * radius + (i % 2) * M_PI;
    places.insert(places.end(), {radius * std::cos(angle), radius * std::sin(angle)});
    labels.push_back(i % 2);
  }
  return {Tensor::from(places, {points, 2}) + 0.015 * normal({points, 2}), Tensor::from(labels, {points}, DType::i32)};
}

// Asks the model about every pixel, and shades it from pale blue to pale orange by the answer.
Picture draw_regions(const Module& model, Device device) {
  const NoGrad no_grad;
  std::vector<double> places;
  for (int row = 0; row < side; ++row) {
    for (int column = 0; column < side; ++column)
      places.insert(places.end(), {2.0 * column / side - 1, 2.0 * row / side - 1});
  }
  const Tensor chances = softmax(model(Tensor::from(places, {int64_t{side} * side, 2}, DType::f32, device)));
  const Tensor colours = Tensor::from({190, 215, 245, 250, 215, 180}, {2, 3}, DType::f32, device);
  const std::vector<double> pixels = matmul(chances, colours).values();
  return {{side, side, 3}, {pixels.begin(), pixels.end()}};
}

void draw_points(Picture& picture, const Batch& data) {
  constexpr uint8_t colours[2][3] = {{20, 90, 180}, {200, 80, 0}};
  const std::vector<double> places = clamp(round((data.x + 1) * (side / 2.0)), 1, side - 2).values();
  for (int64_t i = 0; i < points; ++i) {
    for (int64_t near = 0; near < 9; ++near) {
      const auto column = std::lround(places[2 * i]) + near % 3 - 1,
                 row = std::lround(places[2 * i + 1]) + near / 3 - 1;
      std::copy_n(colours[data.y.data<int32_t>()[i]], 3, &picture.pixels[3 * (row * side + column)]);
    }
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const Device device = best_device();
  const Batch data = make_spirals();
  const Tensor x = data.x.to(device), y = data.y.to(device);

  Sequential model{Linear(2, 32), GatedBlock(32, 64), GatedBlock(32, 64), RMSNorm(32), Linear(32, 2)};
  model.to(device);
  AdamW optimizer(model.parameters(), {.lr = 1e-2, .schedule = Schedule::cosine(steps)});
  const auto step = replayed([&] {
    optimizer.zero_grad();
    cross_entropy(model(x), y).backward();
    optimizer.step();
  });
  for (int i = 0; i < steps; ++i) step();

  const std::string path = argc > 1 ? argv[1] : "spirals.png";
  Picture picture = draw_regions(model, device);
  draw_points(picture, data);
  save_png(path, picture);
  std::cout << mean(equal(argmax(model(x), 1), y)).item() * 100 << "% of the points are on their own side; see " << path
            << "\n";
} catch (const Error& error) {
  std::cerr << "error: " << error.what() << "\n";
  return 1;
}
