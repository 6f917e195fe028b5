// The Makefile precompiles these for the kernels and the tests. No source file includes this one.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <numeric>
#include <optional>
#include <sstream>
#include <string>
#include <typeindex>
#include <vector>
