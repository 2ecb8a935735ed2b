#include "kernels/cuda/codegen/source.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

namespace spool::cuda {

std::string_view stored_type(DType dtype) {
  constexpr std::array kNames{"Boolean",   "unsigned char", "signed char", "short", "int",
                              "long long", "Float16",       "BFloat16",    "float", "double"};
  return kNames.at(static_cast<int>(dtype));
}

bool needs_wide_index(const LoopNest& loops) {
  const LoopNest::PerOperand last = loops.offsets(loops.count() - 1, 0);
  return std::max(loops.count(), std::ranges::max(last)) >= int64_t{1} << 31;
}

std::string kernel_source(std::string_view header, std::string_view definitions, std::string_view argument_type,
                          std::string_view function) {
  return fmt::format(
      "#include \"kernels/cuda/device/{}\"\n"
      "namespace spool::cuda {{\n"
      "{}\n"
      "extern \"C\" __global__ void __launch_bounds__(kBlockThreads) kernel(const __grid_constant__ {} arguments) {{ "
      "{}(arguments); }}\n"
      "}}\n",
      header, definitions, argument_type, function);
}

NumberBits number_bits(Number number, DType arithmetic) {
  if (arithmetic == DType::f32) return std::bit_cast<std::uint32_t>(number.as<float>());
  return arithmetic == DType::f64 ? std::bit_cast<int64_t>(number.as<double>()) : number.as<int64_t>();
}

std::vector<int> natural_order(const LoopNest& loops) {
  std::vector<int> order(std::max(loops.rank, 1));
  std::iota(order.begin(), order.end(), 0);
  return order;
}

SplitLoops split_loops(const LoopNest& loops, const std::function<bool(int)>& is_leading) {
  SplitLoops split{natural_order(loops)};
  std::ranges::sort(split.order, {}, [&](int loop) { return std::pair(!is_leading(loop), loop); });
  split.leading_rank = static_cast<int>(std::ranges::count_if(split.order, is_leading));
  for (const int loop : split.order) (is_leading(loop) ? split.leading_count : split.rest_count) *= loops.sizes[loop];
  return split;
}

}  // namespace spool::cuda
