#pragma once

#include <string>

namespace dl::app {

std::string version_text();  // the release, and what it was built with and for

}  // namespace dl::app
