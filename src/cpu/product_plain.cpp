#include "cpu/product.hpp"

std::string dl::cpu_library() { return "plain loops (built without oneDNN, so slower)"; }
bool dl::cpu::library_has_bf16() { return false; }
bool dl::cpu::library_product(const ProductJob&) { return false; }
