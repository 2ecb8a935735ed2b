#include <algorithm>

#include "onnx/import/node_call.h"
#include "spool/ops/elementwise.h"
#include "spool/ops/normalization.h"
#include "spool/ops/random.h"

namespace spool::onnx::imported {
namespace {

using Call = const NodeCall&;

Tensor constant(Call node) {
  if (node.has("value")) return node.get<Tensor>("value");
  if (node.has("value_int")) return full({}, node.get<int64_t>("value_int"));
  if (node.has("value_float")) return full({}, node.get<double>("value_float"));
  return node.has("value_ints") ? tensor(node.get<Integers>("value_ints"))
                                : tensor(node.get<Reals>("value_floats")).to(DType::f32);
}

Datum sizes(Call node) {
  const Shape& shape = node.where_it_is(0).shape();
  const auto bound = [&](std::string_view name, int64_t otherwise) {
    const int64_t given = node.integer(name, otherwise);
    return std::clamp<int64_t>(given < 0 ? given + shape.size() : given, 0, shape.size());
  };
  const int64_t start = bound("start", 0);
  const int64_t count = std::max<int64_t>(bound("end", shape.size()) - start, 0);
  return {.tensor = from_host(shape.begin() + start, DType::i64, count, {count}), .on_host = true};
}

Tensor filled(Call node) {
  const Tensor value = node.has("value") ? node.get<Tensor>("value").reshape({}) : zeros({});
  return value.to(node.device).expand(Shape(node.integers(0)));
}

Tensor range(Call node) {
  const DType dtype = node.where_it_is(0).dtype();
  const auto number = [&](int input) {
    return is_floating(dtype) ? Number(node.real(input)) : Number(node.integer(input));
  };
  return arange(number(0), number(1), number(2), {dtype, node.device});
}

Tensor eye_like(Call node) {
  const Tensor& like = node.where_it_is(0);
  require(like.dim() == 2, "the input must be a matrix, but is {}", like.shape());
  const TensorOptions there{.device = node.device};
  return (arange(like.size(1), there) - arange(like.size(0), there).unsqueeze(1) == node.integer("k", 0))
      .to(node.dtype("dtype", like.dtype()));
}

Tensor one_hot(Call node) {
  const int64_t depth = node.integer(1);
  const Tensor indices = node[0].to(DType::i64);
  const int axis = node.axis(-1, indices.dim() + 1);
  const Tensor classes = arange(depth, {.device = node.device}).reshape(along_axis(axis, indices.dim() + 1, depth));
  // Before opset 11, a negative index names no class.
  const Tensor chosen = node.opset < 11 ? indices : where(indices < 0, indices + depth, indices);
  return where(chosen.unsqueeze(axis) == classes, node[2][1], node[2][0]);
}

/// With a seed, a node draws the same numbers at each run.
Importer seeded(std::string_view attributes, Tensor (*draw)(Call)) {
  return {attributes, [draw](Call node) {
            std::optional<LocalRandom> own;
            if (node.has("seed"))
              own.emplace(RandomState{.seed = std::bit_cast<std::uint64_t>(node.get<double>("seed"))});
            return draw(node);
          }};
}

Tensor random_values(Call node) {
  const Shape shape = node.has(0) ? node.where_it_is(0).shape() : Shape(node.get<Integers>("shape"));
  const TensorOptions options{node.dtype("dtype", node.has(0) ? node.where_it_is(0).dtype() : DType::f32), node.device};
  if (node.type.starts_with("RandomNormal"))
    return randn(shape, options) * node.real("scale", 1) + node.real("mean", 0);
  return rand(shape, options) * (node.real("high", 1) - node.real("low", 0)) + node.real("low", 0);
}

Tensor random_classes(Call node) {
  return multinomial(softmax(node[0], 1), node.integer("sample_size", 1), {.replacement = true})
      .to(node.dtype("dtype", DType::i32));
}

}  // namespace

Importers creation_importers() {
  return {
      {"Constant", {"value value_int value_ints value_float value_floats", constant}},
      {"ConstantOfShape", {"value", filled}},
      {"Shape", {"start end", sizes}},
      {"Size",
       {"",
        [](Call node) {
          return Datum{.tensor = tensor<int64_t>({node.where_it_is(0).numel()}, {}), .on_host = true};
        }}},
      {"Range", {"stash_type", range}},
      {"EyeLike", {"dtype k", eye_like}},
      {"OneHot", {"axis", one_hot}},
      {"RandomNormal", seeded("dtype mean scale seed shape", random_values)},
      {"RandomNormalLike", seeded("dtype mean scale seed", random_values)},
      {"RandomUniform", seeded("dtype high low seed shape", random_values)},
      {"RandomUniformLike", seeded("dtype high low seed", random_values)},
      {"Multinomial", seeded("dtype sample_size seed", random_classes)},
  };
}

}  // namespace spool::onnx::imported
