// A user's program, built against an installed Daylight. It learns to square its inputs.
#include <daylight.hpp>
#include <iostream>

using namespace dl;

int main() {
  const Device device = best_device();
  const Tensor a = normal({256, 4}), x = a.to(device), y = (a * a).to(device);
  Sequential model{Linear(4, 32), GatedBlock(32, 64), Linear(32, 4)};
  model.to(device);
  AdamW optimizer(model.parameters(), {.lr = 1e-2});
  const double before = mse(model(x), y).item();
  for (int step = 0; step < 200; ++step) {
    optimizer.zero_grad();
    mse(model(x), y).backward();
    optimizer.step();
  }
  const double after = mse(model(x), y).item();
  std::cout << "loss on " << name_of(device) << ": " << before << " to " << after << "\n";
  return after < before / 20 && !lessons(Device::simulated).empty() ? 0 : 1;
}
