#include "tests/simulator/libraries/cudnn_fusion.h"

#include <bit>
#include <cmath>

#include "src/ir/convert.h"

namespace spool::simulator {
namespace {

using std::int64_t;
using Sizes = std::vector<int64_t>;
using Values = std::vector<float>;

int64_t id_of(const Notes& tensor) { return tensor.one<int64_t>(CUDNN_ATTR_TENSOR_UNIQUE_ID); }
bool has_flag(const Notes& tensor, cudnnBackendAttributeName_t flag) {
  return tensor.values.contains(flag) && tensor.one<char>(flag) != 0;
}

Sizes sizes_of(const Notes& tensor) {
  Sizes sizes = tensor.all<int64_t>(CUDNN_ATTR_TENSOR_DIMENSIONS);
  if (sizes.size() != 4) stop("only cuDNN's fusions of four axes are simulated");
  return sizes;
}

/// For each element of a shape in row-major order, its offset by these strides.
Sizes offsets(const Sizes& sizes, const Sizes& strides) {
  Sizes all{0};
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    Sizes longer;
    longer.reserve(all.size() * sizes[axis]);
    for (const int64_t offset : all) {
      for (int64_t index = 0; index < sizes[axis]; ++index) longer.push_back(offset + index * strides[axis]);
    }
    all = std::move(longer);
  }
  return all;
}

/// The same for a row-major tensor that is broadcast to the shape.
Sizes broadcast_offsets(const Sizes& sizes, const Sizes& own) {
  Sizes strides(own.size());
  for (int64_t axis = std::ssize(own) - 1, step = 1; axis >= 0; step *= own[axis--])
    strides[axis] = own[axis] > 1 ? step : 0;
  return offsets(sizes, strides);
}

float apply(cudnnPointwiseMode_t mode, float x, float b, float t) {
  switch (mode) {
    case CUDNN_POINTWISE_ADD:
      return x + b;
    case CUDNN_POINTWISE_SUB:
      return x - b;
    case CUDNN_POINTWISE_MUL:
      return x * b;
    case CUDNN_POINTWISE_DIV:
      return x / b;
    case CUDNN_POINTWISE_EXP:
      return std::exp(x);
    case CUDNN_POINTWISE_LOG:
      return std::log(x);
    case CUDNN_POINTWISE_IDENTITY:
      return x;
    case CUDNN_POINTWISE_CMP_GE:
      return x >= b ? 1 : 0;
    case CUDNN_POINTWISE_BINARY_SELECT:
      return t != 0 ? x : b;
    default:
      stop("cuDNN's pointwise mode {} is not simulated", static_cast<int>(mode));
  }
}

class Fusion {
 public:
  /// A tensor that is passed by value is read at the call.
  Fusion(const Notes& graph, const Notes& arguments, int device, bool is_defective)
      : operations_(graph.operations), device_(device), is_defective_(is_defective) {
    for (const auto& operation : operations_) {
      for (const auto& [name, tensor] : operation->links) {
        if (tensor->type != CUDNN_BACKEND_TENSOR_DESCRIPTOR || has_flag(*tensor, CUDNN_ATTR_TENSOR_IS_VIRTUAL))
          continue;
        const Array array = array_of(*tensor, arguments);
        if (has_flag(*tensor, CUDNN_ATTR_TENSOR_IS_BY_VALUE)) {
          values_[id_of(*tensor)] = {*static_cast<const float*>(array.address)};
        } else {
          arrays_.emplace(id_of(*tensor), array);
        }
      }
    }
  }

  void run() {
    for (const auto& operation : operations_) {
      switch (operation->type) {
        case CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR:
          map(*operation);
          break;
        case CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR:
          multiply(*operation);
          break;
        case CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR:
          reduce(*operation);
          break;
        case CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR:
          reshape(*operation);
          break;
        default:
          stop("cuDNN's operation {} is not simulated in a fusion", static_cast<int>(operation->type));
      }
    }
  }

 private:
  const Values& get(const Notes& tensor) {
    const int64_t id = id_of(tensor);
    if (values_.contains(id)) return values_[id];
    if (!arrays_.contains(id)) stop("cuDNN's operations are simulated only in an order in which they can run");
    return values_[id] = read<float>(arrays_.at(id), device_);
  }

  void put(const Notes& tensor, Values values) {
    const auto type = tensor.one<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE);
    for (float& value : values) {
      if (type == CUDNN_DATA_HALF) value = convert<float>(convert<Float16>(value));
      if (type == CUDNN_DATA_BFLOAT16) value = convert<float>(convert<BFloat16>(value));
    }
    if (const auto array = arrays_.find(id_of(tensor)); array != arrays_.end()) {
      if (is_defective_) corrupt(values);
      write(values, array->second, device_);
    }
    values_[id_of(tensor)] = std::move(values);
  }

  void map(const Notes& operation) {
    const Notes& settings = operation.linked(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR);
    const auto mode = settings.one<cudnnPointwiseMode_t>(CUDNN_ATTR_POINTWISE_MODE);
    const Notes& result = operation.linked(CUDNN_ATTR_OPERATION_POINTWISE_YDESC);
    const Sizes sizes = sizes_of(result);
    if (mode == CUDNN_POINTWISE_GEN_INDEX) {
      Sizes strides(sizes.size());
      strides.at(settings.one<int64_t>(CUDNN_ATTR_POINTWISE_AXIS)) = 1;
      const Sizes indices = offsets(sizes, strides);
      return put(result, {indices.begin(), indices.end()});
    }
    const auto operand = [&](cudnnBackendAttributeName_t name) {
      Values values(sizes[0] * sizes[1] * sizes[2] * sizes[3]);
      if (!operation.links.contains(name)) return values;
      const Values& own = get(operation.linked(name));
      std::ranges::transform(broadcast_offsets(sizes, sizes_of(operation.linked(name))), values.begin(),
                             [&](int64_t offset) { return own[offset]; });
      return values;
    };
    Values x = operand(CUDNN_ATTR_OPERATION_POINTWISE_XDESC);
    const Values b = operand(CUDNN_ATTR_OPERATION_POINTWISE_BDESC);
    const Values t = operand(CUDNN_ATTR_OPERATION_POINTWISE_TDESC);
    for (std::size_t index = 0; index < x.size(); ++index) x[index] = apply(mode, x[index], b[index], t[index]);
    put(result, std::move(x));
  }

  void multiply(const Notes& operation) {
    const Notes& left = operation.linked(CUDNN_ATTR_OPERATION_MATMUL_ADESC);
    const Notes& right = operation.linked(CUDNN_ATTR_OPERATION_MATMUL_BDESC);
    const Sizes sizes = sizes_of(left);
    const auto [rows, depth, columns] = std::tuple(sizes[2], sizes[3], sizes_of(right)[3]);
    if (sizes_of(right) != Sizes{sizes[0], sizes[1], depth, columns})
      stop("cuDNN's broadcast matmuls are not simulated");
    Values product(sizes[0] * sizes[1] * rows * columns);
    for (int64_t matrix = 0; matrix < sizes[0] * sizes[1]; ++matrix) {
      add_matmul<float>(rows, columns, depth, {&get(left)[matrix * rows * depth], depth},
                        {&get(right)[matrix * depth * columns], columns}, &product[matrix * rows * columns], columns);
    }
    put(operation.linked(CUDNN_ATTR_OPERATION_MATMUL_CDESC), std::move(product));
  }

  void reduce(const Notes& operation) {
    const auto reducer =
        operation.linked(CUDNN_ATTR_OPERATION_REDUCTION_DESC).one<cudnnReduceTensorOp_t>(CUDNN_ATTR_REDUCTION_OPERATOR);
    const bool sums = reducer == CUDNN_REDUCE_TENSOR_ADD;
    if (!sums && reducer != CUDNN_REDUCE_TENSOR_MAX) stop("of cuDNN's reductions, only sums and maxima are simulated");
    const Notes& input = operation.linked(CUDNN_ATTR_OPERATION_REDUCTION_XDESC);
    const Notes& result = operation.linked(CUDNN_ATTR_OPERATION_REDUCTION_YDESC);
    const Sizes targets = broadcast_offsets(sizes_of(input), sizes_of(result));
    Values totals(targets.back() + 1, sums ? 0 : -INFINITY);
    for (std::size_t index = 0; const float value : get(input)) {
      float& total = totals[targets[index++]];
      total = sums ? total + value : std::max(total, value);
    }
    put(result, std::move(totals));
  }

  void reshape(const Notes& operation) {
    const auto places = [](const Notes& tensor) {
      return offsets(sizes_of(tensor), tensor.all<int64_t>(CUDNN_ATTR_TENSOR_STRIDES));
    };
    const Notes& input = operation.linked(CUDNN_ATTR_OPERATION_RESHAPE_XDESC);
    const Notes& result = operation.linked(CUDNN_ATTR_OPERATION_RESHAPE_YDESC);
    const Sizes from = places(input);
    Values memory(from.back() + 1, NAN);
    for (std::size_t index = 0; const float value : get(input)) memory[from[index++]] = value;
    Values values;
    for (const int64_t place : places(result)) values.push_back(memory.at(place));
    put(result, std::move(values));
  }

  std::vector<std::shared_ptr<Notes>> operations_;
  int device_;
  bool is_defective_;
  std::map<int64_t, Array> arrays_;
  std::map<int64_t, Values> values_;
};

}  // namespace

Array array_of(const Notes& tensor, const Notes& arguments) {
  const auto ids = arguments.all<std::int64_t>(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  const auto id = std::ranges::find(ids, tensor.one<std::int64_t>(CUDNN_ATTR_TENSOR_UNIQUE_ID));
  require(id != ids.end(), CUDNN_STATUS_BAD_PARAM);
  const void* address = arguments.all<void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS).at(id - ids.begin());
  require(std::bit_cast<std::int64_t>(address) % tensor.one<std::int64_t>(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT) == 0,
          CUDNN_STATUS_BAD_PARAM_MISALIGNED_POINTER);
  return {address, dtype_of(tensor.one<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE)),
          tensor.all<std::int64_t>(CUDNN_ATTR_TENSOR_DIMENSIONS), tensor.all<std::int64_t>(CUDNN_ATTR_TENSOR_STRIDES)};
}

std::function<void()> fusion_of(const Notes& graph, const Notes& arguments, int device, bool is_defective) {
  return [fusion = Fusion(graph, arguments, device, is_defective)] { Fusion(fusion).run(); };
}

}  // namespace spool::simulator
