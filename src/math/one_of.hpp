// A run-time choice among function structs. It is std::variant cut down to what a kernel can use.
#pragma once

#include <initializer_list>

#include "math/number.hpp"

namespace dl {

template <typename... Functions>
class OneOf {
 public:
  static constexpr int count = sizeof...(Functions);

  constexpr OneOf() = default;

  template <typename F, typename = std::enable_if_t<(std::is_same_v<F, Functions> || ...)>>
  constexpr OneOf(F function) : index_(index_of<F>()) {
    if constexpr (!std::is_empty_v<F>) parameter_ = function.parameter;
  }

  // The list's entry number `index`, for going through all of them.
  static OneOf at(int index) { return std::initializer_list<OneOf>{Functions{}...}.begin()[index]; }

  template <typename F>
  HOST_DEVICE bool is() const {
    return index_ == index_of<F>();
  }

  // Calls `body` with the chosen struct. The `...` writes one `if` for each entry of the list, so the body is compiled
  // once for each function, with that function inlined.
#ifdef __CUDACC__
#pragma nv_exec_check_disable  // the body may be host code or device code
#endif
  template <typename Body>
  HOST_DEVICE void visit(Body body) const {
    (void)((is<Functions>() && (body(get<Functions>()), true)) || ...);
  }

  const char* name() const { return std::initializer_list<const char*>{Functions::name...}.begin()[index_]; }

 private:
  template <typename F>
  HOST_DEVICE static constexpr int index_of() {
    constexpr bool matches[] = {std::is_same_v<F, Functions>...};
    int index = 0;
    while (!matches[index]) ++index;
    return index;
  }

  template <typename F>
  HOST_DEVICE F get() const {
    F function;
    if constexpr (!std::is_empty_v<F>) function.parameter = parameter_;
    return function;
  }

  int index_ = 0;
  double parameter_ = 0;  // a function may have one member, such as leaky ReLU's slope
};

}  // namespace dl
