#include "tensor/faults.hpp"

namespace dl {

void check_labels(Device device) {
  Faults faults{};
  driver(device).transfer(&faults, driver(device).faults, sizeof faults);
  if (faults.classes == 0) return;
  driver(device).fill(driver(device).faults, 0, sizeof faults);
  fail<InputError>("cross_entropy: row ", faults.row, " has the label ", faults.label, ", but the ", faults.classes,
                   " classes run from 0 to ", faults.classes - 1);
}

void forget_non_finite_loss(Device device) {
  driver(device).fill(&driver(device).faults->loss_not_finite, 0, sizeof(Faults::loss_not_finite));
}

}  // namespace dl
