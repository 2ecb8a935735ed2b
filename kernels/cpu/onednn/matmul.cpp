#include <memory>

#include "kernels/cpu/onednn/onednn.h"
#include "kernels/cpu/onednn/primitive.h"
#include "kernels/cpu/threads.h"
#include "src/runtime/lru_cache.h"

namespace spool::cpu::onednn {
namespace {

struct Primitives {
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

Primitives make_primitives(const Descriptor& left, const Descriptor& right, const Descriptor& bias,
                           const Descriptor& out) {
  const dnnl::matmul::primitive_desc description(engine(), left, right, bias, out, attributes());
  return {left, description.weights_desc(), bias, out, Primitive(description)};
}

struct PackedPrimitives {
  Descriptor unpacked;
  Primitives product;
  Primitive pack;
};

}  // namespace

void multiply(const View& a, const View& b, const View& bias, const View& out) {
  static auto& cache = *new LruCache<Primitives>(kCachedPrimitives);
  const int threads = available_threads();
  const LibraryCall scope(threads);
  guarded("matmul", [&] {
    const auto primitives = cache.get(CacheKey(a, b, bias.present(), threads), [&] {
      Shape bias_shape = bias.shape;
      while (bias_shape.size() < out.shape.size()) bias_shape.insert(0, 1);
      return make_primitives(describe(a), describe(b), describe(View::dense(bias.data, out.dtype, bias_shape)),
                             describe(out));
    });
    primitives->run(a.data, b.data, bias.data, out.data);
  });
}

PreparedProduct prepare_product(int64_t rows, const View& right, bool with_bias) {
  static auto& cache = *new LruCache<PackedPrimitives>(kCachedPrimitives);
  const int threads = available_threads();
  const LibraryCall scope(threads);
  return guarded("matmul", [&]() -> PreparedProduct {
    const auto primitives = cache.get(CacheKey(rows, right, with_bias, threads), [&]() -> PackedPrimitives {
      const auto dense = [&](int64_t height, int64_t width) {
        return Descriptor({height, width}, data_type(right.dtype), dnnl::memory::format_tag::ab);
      };
      const Primitives product =
          make_primitives(dense(rows, right.shape[0]), any_layout(describe(right)),
                          with_bias ? dense(1, right.shape[1]) : Descriptor(), dense(rows, right.shape[1]));
      return {describe(right), product, Primitive::reorder(describe(right), product.right)};
    });
    const auto packed = std::make_shared<Buffer>(cpu_backend().allocator(), primitives->product.right.get_size());
    primitives->pack.run(
        {{DNNL_ARG_FROM, primitives->unpacked, right.data}, {DNNL_ARG_TO, primitives->product.right, packed->data()}});
    return [primitives, packed, threads](const View& left, const View& bias, const View& out) {
      const LibraryCall step_scope(threads);
      guarded("matmul", [&] { primitives->product.run(left.data, packed->data(), bias.data, out.data); });
    };
  });
}

}  // namespace spool::cpu::onednn
