#include <memory>

#include "kernels/cpu/onednn/onednn.h"
#include "kernels/cpu/onednn/primitive.h"
#include "kernels/cpu/threads.h"
#include "src/base/lru_cache.h"

namespace spool::cpu::onednn {
namespace {

struct Plan {
  Descriptor left;
  Descriptor right;
  Descriptor bias;
  Descriptor out;
  Primitive primitive;

  void run(void* left_data, void* right_data, void* bias_data, void* out_data) const {
    primitive.run({{DNNL_ARG_SRC, left, left_data},
                   {DNNL_ARG_WEIGHTS, right, right_data},
                   {DNNL_ARG_BIAS, bias, bias_data},
                   {DNNL_ARG_DST, out, out_data}});
  }
};

Plan make_plan(const Descriptor& left, const Descriptor& right, const Descriptor& bias, const Descriptor& out) {
  const dnnl::matmul::primitive_desc description(engine(), left, right, bias, out, attributes());
  return {left, description.weights_desc(), bias, out, Primitive(description)};
}

struct PackedPlan {
  Descriptor unpacked;
  Plan product;
  Primitive pack;
};

}  // namespace

void multiply(const View& a, const View& b, const View& bias, const View& out) {
  static auto& plans = *new PlanCache<Plan>(kCachedPlans);
  const int threads = available_threads();
  const LibraryCall scope(threads);
  guarded("matmul", [&] {
    const auto plan = plans.get(PlanKey(a, b, bias.present(), threads), [&] {
      Shape bias_shape = bias.shape;
      while (bias_shape.size() < out.shape.size()) bias_shape.insert(0, 1);
      return make_plan(describe(a), describe(b), describe(View::dense(bias.data, out.dtype, bias_shape)),
                       describe(out));
    });
    plan->run(a.data, b.data, bias.data, out.data);
  });
}

PreparedProduct prepare_product(int64_t rows, const View& right, bool with_bias) {
  static auto& plans = *new PlanCache<PackedPlan>(kCachedPlans);
  const int threads = available_threads();
  const LibraryCall scope(threads);
  return guarded("matmul", [&]() -> PreparedProduct {
    const auto plan = plans.get(PlanKey(rows, right, with_bias, threads), [&]() -> PackedPlan {
      const auto dense = [&](int64_t height, int64_t width) {
        return Descriptor({height, width}, data_type(right.dtype), dnnl::memory::format_tag::ab);
      };
      const Plan product = make_plan(dense(rows, right.shape[0]), any_layout(describe(right)),
                                     with_bias ? dense(1, right.shape[1]) : Descriptor(), dense(rows, right.shape[1]));
      return {describe(right), product, Primitive::reorder(describe(right), product.right)};
    });
    const auto packed = std::make_shared<Buffer>(cpu_backend().allocator(), plan->product.right.get_size());
    plan->pack.run({{DNNL_ARG_FROM, plan->unpacked, right.data}, {DNNL_ARG_TO, plan->product.right, packed->data()}});
    return [plan, packed, threads](const View& left, const View& bias, const View& out) {
      const LibraryCall step_scope(threads);
      guarded("matmul", [&] { plan->product.run(left.data, packed->data(), bias.data, out.data); });
    };
  });
}

}  // namespace spool::cpu::onednn
