#include <array>
#include <map>
#include <oneapi/dnnl/dnnl.hpp>

#include "cpu/product.hpp"

namespace dl {

std::string cpu_library() {
  return "oneDNN " + std::to_string(dnnl::version()->major) + "." + std::to_string(dnnl::version()->minor);
}

namespace cpu {
namespace {

using dnnl::memory;

memory::desc describe(DType type, int64_t rows, int64_t cols, bool transposed) {
  return {{rows, cols},
          type == DType::bf16 ? memory::data_type::bf16 : memory::data_type::f32,
          transposed ? memory::format_tag::ba : memory::format_tag::ab};
}

// Making a primitive generates code for its shape, so each is kept.
struct Plan {
  memory a, b, c;
  dnnl::matmul product;
};

Plan make_plan(const ProductJob& job, const dnnl::engine& engine) {
  const memory::desc a = describe(job.a.type, job.m, job.k, job.a_transposed);
  const memory::desc b = describe(job.b.type, job.k, job.n, job.b_transposed);
  const memory::desc c = describe(job.c.type, job.m, job.n, false);
#if DNNL_VERSION_MAJOR >= 3
  const dnnl::matmul::primitive_desc description(engine, a, b, c);
#else
  const dnnl::matmul::primitive_desc description(dnnl::matmul::desc(a, b, c), engine);
#endif
  return {{a, engine, nullptr}, {b, engine, nullptr}, {c, engine, nullptr}, dnnl::matmul(description)};
}

}  // namespace

bool library_has_bf16() {
  const auto wanted = static_cast<unsigned>(dnnl::cpu_isa::avx512_core_bf16);  // later sets hold its bits too
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & wanted) == wanted;
}

bool library_product(const ProductJob& job) {
  static const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  thread_local dnnl::stream stream(engine);
  thread_local std::map<std::array<int64_t, 8>, Plan> plans;
  const std::array<int64_t, 8> key{job.m,           job.n,           job.k,    job.a_transposed, job.b_transposed,
                                   int(job.a.type), int(job.c.type), threads()};
  if (plans.size() > 1024) plans.clear();
  if (!plans.contains(key)) plans.emplace(key, make_plan(job, engine));
  const Plan& plan = plans.at(key);
  plan.a.set_data_handle(job.a.data);
  plan.b.set_data_handle(job.b.data);
  plan.c.set_data_handle(job.c.data);
  plan.product.execute(stream, {{DNNL_ARG_SRC, plan.a}, {DNNL_ARG_WEIGHTS, plan.b}, {DNNL_ARG_DST, plan.c}});
  stream.wait();
  return true;
}

}  // namespace cpu
}  // namespace dl
