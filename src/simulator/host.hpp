// The simulated device's memory is the host's, so plain code can take a kernel's place.
#pragma once

#include <functional>

namespace dl {

void simulate(std::function<void()> work);  // now, or at each replay if a capture is on

}  // namespace dl
