#include <optional>

#include "kernels/cpu/onednn/onednn.h"
#include "kernels/cpu/onednn/primitive.h"
#include "kernels/cpu/threads.h"
#include "src/runtime/lru_cache.h"

namespace spool::cpu::onednn {

struct Matmul::Primitives {
  int threads;
  Descriptor left;
  Descriptor unpacked;
  Descriptor right;
  Descriptor bias;
  Descriptor out;
  Primitive matmul;
  std::optional<Primitive> pack;
  std::uint64_t layout;
};

namespace {

View made_signed(const View& weight, Runner& runner) {
  if (weight.dtype != DType::u8) return weight;
  const View shifted = runner.scratch(DType::i8, weight.shape);
  runner.map(Program::of(Formula::subtract), {weight, View::of(kUnsignedShift), shifted});
  return shifted;
}

Matmul::Primitives make_primitives(const ir::Matmul& like, int threads) {
  Shape bias_shape = like.bias.shape;
  while (bias_shape.size() < like.out.shape.size()) bias_shape.insert(0, 1);
  const Descriptor left = describe(like.a);
  const Descriptor unpacked =
      describe(like.b.dtype == DType::u8 ? View::dense(like.b.data, DType::i8, like.b.shape) : like.b);
  const Descriptor bias = describe(View::dense(like.bias.data, like.out.dtype, bias_shape));
  const Descriptor out = describe(like.out);
  const dnnl::matmul::primitive_desc description(
      engine(), left, like.b.packs != nullptr ? any_layout(unpacked) : unpacked, bias, out, attributes());
  const Descriptor right = description.weights_desc();
  const auto pack = right != unpacked || like.b.dtype == DType::u8 ? std::optional(Primitive::reorder(unpacked, right))
                                                                   : std::nullopt;
  return {threads, left, unpacked, right, bias, out, Primitive(description), pack, layout_number(right)};
}

}  // namespace

void Matmul::operator()(const ir::Matmul& matmul, Runner& runner) {
  static auto& cache = *new LruCache<Primitives>(kCachedPrimitives);
  const int threads = available_threads();
  const LibraryCall scope(threads);
  guarded("matmul", [&] {
    if (!primitives || primitives->threads != threads) {
      const CacheKey key(matmul.a, matmul.b, matmul.bias.present(), matmul.b.packs != nullptr, threads);
      primitives = cache.get(key, [&] { return make_primitives(matmul, threads); });
    }
    const Primitives& own = *primitives;
    const auto pack = [&](Runner& packer, std::byte* packed) {
      own.pack->run(packer, {{DNNL_ARG_FROM, own.unpacked, made_signed(matmul.b, packer).data},
                             {DNNL_ARG_TO, own.right, packed}});
    };
    std::byte* right =
        own.pack ? runner.packed(matmul.b, own.layout, own.right.get_size(), std::ref(pack)) : matmul.b.data;
    own.matmul.run(runner, {{DNNL_ARG_SRC, own.left, matmul.a.data},
                            {DNNL_ARG_WEIGHTS, own.right, right},
                            {DNNL_ARG_BIAS, own.bias, matmul.bias.data},
                            {DNNL_ARG_DST, own.out, matmul.out.data}});
  });
}

}  // namespace spool::cpu::onednn
