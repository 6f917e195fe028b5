// Each device's record of faults (math/loss_record.hpp), and how the host hears of them.
#pragma once

#include "math/loss_record.hpp"
#include "tensor/tensor.hpp"

namespace dl {

// Waits for the device. Throws an InputError, once, if a loss has met a label out of range.
void check_labels(Device device);

void forget_non_finite_loss(Device device);

}  // namespace dl
