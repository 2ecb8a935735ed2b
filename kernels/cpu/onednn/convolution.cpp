#include <memory>

#include "kernels/cpu/onednn/onednn.h"
#include "kernels/cpu/onednn/primitive.h"
#include "kernels/cpu/threads.h"
#include "src/runtime/lru_cache.h"

// Images stay channels-last. Only the weights are reordered, to or from the layout that the primitive chooses.

namespace spool::cpu::onednn {
namespace {

struct Primitives {
  Descriptor input;
  Descriptor output;
  Descriptor bias;
  Descriptor weight;
  Descriptor packed_weight;
  Primitive convolution;
  Primitive reorder;
};

/// oneDNN gives groups an axis of their own.
View grouped(View weight, int groups) {
  if (groups == 1) return weight;
  weight.shape[0] /= groups;
  weight.shape.insert(0, groups);
  weight.strides.insert(0, weight.shape[1] * weight.strides[0]);
  return weight;
}

// Named rather than strided, since strides do not tell layouts apart when there is one channel.
Descriptor describe_images(const View& images) {
  return {describe(images).get_dims(), data_type(images.dtype), dnnl::memory::format_tag::nhwc};
}

Primitives make_primitives(const Convolution& problem) {
  const auto& [height, width, groups, unused] = problem.window;
  const Descriptor input = describe_images(problem.input);
  const Descriptor output = describe_images(problem.output);
  const Descriptor bias = describe(problem.bias);
  const Descriptor weight = describe(grouped(problem.weight, groups));
  const Descriptor any = any_layout(weight);
  const dnnl::memory::dims strides{height.stride, width.stride};
  const dnnl::memory::dims gaps{height.dilation - 1, width.dilation - 1};
  const dnnl::memory::dims padding{height.padding, width.padding};
  constexpr auto kDirect = dnnl::algorithm::convolution_direct;

  const dnnl::convolution_forward::primitive_desc forward(engine(), dnnl::prop_kind::forward_training, kDirect, input,
                                                          any, bias, output, strides, gaps, padding, padding,
                                                          attributes());
  const auto primitives = [&](const dnnl::primitive_desc_base& description, const Descriptor& packed) -> Primitives {
    const bool unpacks = problem.pass == ConvolutionPass::weight;
    return {input,
            output,
            bias,
            weight,
            packed,
            Primitive(description),
            unpacks ? Primitive::reorder(packed, weight) : Primitive::reorder(weight, packed)};
  };
  if (problem.pass == ConvolutionPass::output) return primitives(forward, forward.weights_desc());
  if (problem.pass == ConvolutionPass::input) {
    const dnnl::convolution_backward_data::primitive_desc backward(engine(), kDirect, input, any, output, strides, gaps,
                                                                   padding, padding, forward, attributes());
    return primitives(backward, backward.weights_desc());
  }
  const dnnl::convolution_backward_weights::primitive_desc backward(engine(), kDirect, input, any, output, strides,
                                                                    gaps, padding, padding, forward, attributes());
  return primitives(backward, backward.diff_weights_desc());
}

void run(const Primitives& primitives, const Convolution& problem, const Buffer& packed) {
  if (problem.pass == ConvolutionPass::weight) {
    primitives.convolution.run({{DNNL_ARG_SRC, primitives.input, problem.input.data},
                                {DNNL_ARG_DIFF_DST, primitives.output, problem.output.data},
                                {DNNL_ARG_DIFF_WEIGHTS, primitives.packed_weight, packed.data()}});
    primitives.reorder.run({{DNNL_ARG_FROM, primitives.packed_weight, packed.data()},
                            {DNNL_ARG_TO, primitives.weight, problem.weight.data}});
    return;
  }
  const bool forward = problem.pass == ConvolutionPass::output;

  primitives.convolution.run({{forward ? DNNL_ARG_SRC : DNNL_ARG_DIFF_SRC, primitives.input, problem.input.data},
                              {DNNL_ARG_WEIGHTS, primitives.packed_weight, packed.data()},
                              {DNNL_ARG_BIAS, primitives.bias, problem.bias.data},
                              {forward ? DNNL_ARG_DST : DNNL_ARG_DIFF_DST, primitives.output, problem.output.data}});
}

}  // namespace

PreparedConvolution prepare_convolution(const Convolution& like) {
  static auto& cache = *new LruCache<Primitives>(kCachedPrimitives);
  const int threads = available_threads();
  const LibraryCall scope(threads);
  return guarded("conv2d", [&]() -> PreparedConvolution {
    const CacheKey key(like.pass, like.window, like.input, like.weight, like.bias.present(), threads);
    const auto primitives = cache.get(key, [&] { return make_primitives(like); });
    const auto packed = std::make_shared<Buffer>(cpu_backend().allocator(), primitives->packed_weight.get_size());
    if (like.pass != ConvolutionPass::weight) {
      primitives->reorder.run({{DNNL_ARG_FROM, primitives->weight, like.weight.data},
                               {DNNL_ARG_TO, primitives->packed_weight, packed->data()}});
    }
    return [primitives, packed, threads](const Convolution& convolution) {
      const LibraryCall run_scope(threads);
      guarded("conv2d", [&] { run(*primitives, convolution, *packed); });
    };
  });
}

}  // namespace spool::cpu::onednn
