#include "kernels/cpu/onednn/onednn.h"
#include "kernels/cpu/onednn/primitive.h"
#include "kernels/cpu/threads.h"
#include "src/ir/staging.h"
#include "src/runtime/lru_cache.h"

// Images stay channels-last. Only the weights are reordered, to or from the layout that the primitive chooses.

namespace spool::cpu::onednn {

struct Convolution::Primitives {
  int threads;
  Descriptor input;
  Descriptor output;
  Descriptor bias;
  Descriptor weight;
  Descriptor packed_weight;
  Primitive convolution;
  Primitive reorder;
  std::uint64_t layout;
};

namespace {

using Primitives = Convolution::Primitives;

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

Primitives make_primitives(const ir::Convolution& problem, int threads) {
  const auto& [height, width, groups, unused] = problem.window;
  const Descriptor input = describe_images(problem.input);
  const Descriptor output = describe_images(problem.output);
  const Descriptor bias = describe(problem.bias);
  const Descriptor weight = describe(grouped({problem.weight.data, problem.input.dtype, problem.weight.shape,
                                              dense_strides(problem.weight.shape, channels_last())},
                                             groups));
  const Descriptor any = any_layout(weight);
  const dnnl::memory::dims strides{height.stride, width.stride};
  const dnnl::memory::dims gaps{height.dilation - 1, width.dilation - 1};
  const dnnl::memory::dims padding{height.padding, width.padding};
  constexpr auto kDirect = dnnl::algorithm::convolution_direct;

  const dnnl::convolution_forward::primitive_desc forward(engine(), dnnl::prop_kind::forward_training, kDirect, input,
                                                          any, bias, output, strides, gaps, padding, padding,
                                                          attributes());
  const auto with = [&](const dnnl::primitive_desc_base& description, const Descriptor& packed) -> Primitives {
    const bool unpacks = problem.pass == ir::ConvolutionPass::weight;
    return {threads,
            input,
            output,
            bias,
            weight,
            packed,
            Primitive(description),
            unpacks ? Primitive::reorder(packed, weight) : Primitive::reorder(weight, packed),
            layout_number(packed)};
  };
  if (problem.pass == ir::ConvolutionPass::output) return with(forward, forward.weights_desc());
  if (problem.pass == ir::ConvolutionPass::input) {
    const dnnl::convolution_backward_data::primitive_desc backward(engine(), kDirect, input, any, output, strides, gaps,
                                                                   padding, padding, forward, attributes());
    return with(backward, backward.weights_desc());
  }
  const dnnl::convolution_backward_weights::primitive_desc backward(engine(), kDirect, input, any, output, strides,
                                                                    gaps, padding, padding, forward, attributes());
  return with(backward, backward.diff_weights_desc());
}

void run(const Primitives& own, const ir::Convolution& problem, Runner& runner) {
  const std::size_t packed_bytes = own.packed_weight.get_size();
  if (problem.pass == ir::ConvolutionPass::weight) {
    std::byte* packed = runner.allocate(packed_bytes);
    own.convolution.run(runner, {{DNNL_ARG_SRC, own.input, problem.input.data},
                                 {DNNL_ARG_DIFF_DST, own.output, problem.output.data},
                                 {DNNL_ARG_DIFF_WEIGHTS, own.packed_weight, packed}});
    own.reorder.run(runner,
                    {{DNNL_ARG_FROM, own.packed_weight, packed}, {DNNL_ARG_TO, own.weight, problem.weight.data}});
    return;
  }
  const auto pack = [&](Runner& packer, std::byte* packed) {
    const View dense = staged_input(packer, problem.weight, problem.input.dtype, channels_last());
    own.reorder.run(packer, {{DNNL_ARG_FROM, own.weight, dense.data}, {DNNL_ARG_TO, own.packed_weight, packed}});
  };
  std::byte* packed = runner.packed(problem.weight, own.layout, packed_bytes, std::ref(pack));
  const bool forward = problem.pass == ir::ConvolutionPass::output;
  own.convolution.run(runner, {{forward ? DNNL_ARG_SRC : DNNL_ARG_DIFF_SRC, own.input, problem.input.data},
                               {DNNL_ARG_WEIGHTS, own.packed_weight, packed},
                               {DNNL_ARG_BIAS, own.bias, problem.bias.data},
                               {forward ? DNNL_ARG_DST : DNNL_ARG_DIFF_DST, own.output, problem.output.data}});
}

}  // namespace

void Convolution::operator()(const ir::Convolution& convolution, Runner& runner) {
  static auto& cache = *new LruCache<Primitives>(kCachedPrimitives);
  const int threads = available_threads();
  const LibraryCall scope(threads);
  guarded("conv2d", [&] {
    if (!primitives || primitives->threads != threads) {
      const CacheKey key(convolution.pass, convolution.window, convolution.input, convolution.weight.shape,
                         convolution.bias.present(), threads);
      primitives = cache.get(key, [&] { return make_primitives(convolution, threads); });
    }
    run(*primitives, convolution, runner);
  });
}

}  // namespace spool::cpu::onednn
