#include "onnx/import/weights/contents.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <numbers>
#include <optional>
#include <span>
#include <vector>

#include "spool/ops/elementwise.h"
#include "spool/ops/rearranging.h"
#include "spool/ops/reduction.h"

namespace spool::onnx::imported {
namespace {

double least(const Tensor& tensor) { return min(tensor).item<double>(); }
double most(const Tensor& tensor) { return max(tensor).item<double>(); }

bool has_two_values(const Tensor& tensor) {
  return all((tensor == min(tensor)) | (tensor == max(tensor))).item<bool>();
}

/// The share of their range by which the values of a formula may be off, as they are stored.
double slack_of(const Tensor& tensor) {
  if (tensor.dtype() == DType::bf16) return 3e-2;
  return tensor.dtype() == DType::f16 ? 4e-3 : 1e-3;
}

bool are_close(const Tensor& first, const Tensor& second, const Tensor& whole) {
  return most(abs(first - second)) <= slack_of(whole) * (most(whole) - least(whole));
}

/// Sinusoids, and arithmetic and geometric progressions, all follow x[n - 1] + x[n + 1] = factor * x[n].
struct Recurrence {
  double factor = 0;
  double error = 0;
};

Recurrence fit(std::span<const double> line) {
  double product = 0;
  double energy = 0;
  for (std::size_t at = 1; at + 1 < line.size(); ++at) {
    product += (line[at - 1] + line[at + 1]) * line[at];
    energy += line[at] * line[at];
  }
  Recurrence best{energy > 0 ? product / energy : 0};
  for (std::size_t at = 1; at + 1 < line.size(); ++at)
    best.error = std::max(best.error, std::abs(line[at - 1] + line[at + 1] - best.factor * line[at]));
  return best;
}

/// If all lines along the axis follow such a recurrence and some vary, how far apart the factors of those are.
std::optional<double> spread_of_factors(const Tensor& tensor, int axis, int64_t stride) {
  constexpr int64_t kMostLines = 512;
  const int64_t lines = tensor.numel() / tensor.size(axis);
  // The first two positions may be kept for padding or a class token. A short piece stays within one row of a grid.
  const int64_t first = tensor.size(axis) >= 12 * stride ? 2 * stride : 0;
  const Tensor piece = tensor.slice(axis, first, first + stride * (lines >= 8 ? 5 : 16), stride).transpose(axis, -1);
  const int64_t length = piece.size(-1);
  if (length < 4) return std::nullopt;
  const std::vector<double> values =
      piece.reshape({lines, length}).slice(0, 0, lines, 1 + lines / kMostLines).to_vector<double>();

  double error = 0;
  double range = 0;
  std::vector<double> factors;
  for (std::size_t start = 0; start < values.size(); start += length) {
    const std::span line = std::span(values).subspan(start, length);
    const Recurrence found = fit(line);
    const auto [low, high] = std::ranges::minmax(line);
    error = std::max(error, found.error);
    range = std::max(range, high - low);
    if (high > low) factors.push_back(found.factor);
  }
  // A few values could come near a recurrence by chance.
  const double slack = lines * (length - 3) >= 4 ? slack_of(tensor) : 1e-5;
  if (factors.empty() || error > slack * range) return std::nullopt;
  return std::ranges::max(factors) - std::ranges::min(factors);
}

/// Real and imaginary parts may alternate along an axis.
bool has_recurrent_lines(const Tensor& tensor, double least_spread) {
  for (int axis = 0; axis < tensor.dim(); ++axis) {
    for (const int64_t stride : {1, 2}) {
      if (spread_of_factors(tensor, axis, stride).value_or(-1) >= least_spread) return true;
    }
  }
  return false;
}

bool is_filter_bank(const Tensor& tensor) {
  return !is_vector(tensor) && tensor.numel() >= 64 && least(tensor) == 0 &&
         3 * sum(tensor > 0).item<int64_t>() <= tensor.numel() && !has_two_values(tensor);
}

bool repeats_one_filter(const Tensor& tensor) {
  return tensor.dim() >= 3 && tensor.size(0) > 1 && tensor.size(1) == 1 && all(tensor == tensor[0]).item<bool>();
}

bool is_window(const Tensor& tensor) {
  const auto is_symmetric = [&](const Tensor& part) { return are_close(part, flip(part, {0}), tensor); };
  return is_vector(tensor) && tensor.numel() >= 8 &&
         (is_symmetric(tensor.flatten()) || is_symmetric(tensor.flatten().slice(0, 1)));
}

bool has_constant_diagonals(const Tensor& tensor) {
  return tensor.dim() >= 2 && tensor.size(-1) >= 3 && tensor.size(-2) >= 3 &&
         all(tensor.slice(-1, 1).slice(-2, 1) == tensor.slice(-1, 0, -1).slice(-2, 0, -1)).item<bool>();
}

bool is_about(double number, double wanted) { return std::abs(number - wanted) <= 5e-7 * std::abs(wanted); }

}  // namespace

bool is_uniform(const Tensor& tensor) { return least(tensor) == most(tensor); }

bool is_vector(const Tensor& tensor) { return tensor.dim() == 0 || std::ranges::max(tensor.shape()) == tensor.numel(); }

bool is_mask(const Tensor& tensor) {
  // Models write -1e4 or less for minus infinity.
  const double low = least(tensor);
  return !(low > -1e9 && most(tensor) < 1e9) || (low <= -9984 && has_two_values(tensor));
}

bool is_fixed_transform(const Tensor& tensor) {
  constexpr double kLeastSpread = 0.25;
  return !is_uniform(tensor) &&
         (has_recurrent_lines(tensor, kLeastSpread) || is_filter_bank(tensor) || repeats_one_filter(tensor));
}

bool is_regular(const Tensor& tensor) {
  return !is_uniform(tensor) && ((tensor.numel() >= 9 && has_two_values(tensor)) || has_recurrent_lines(tensor, 0) ||
                                 is_window(tensor) || has_constant_diagonals(tensor));
}

bool are_frequencies(const Tensor& tensor) {
  if (!is_vector(tensor) || tensor.numel() < 2) return false;
  const std::vector<double> values = tensor.to_vector<double>();
  return (values.size() >= 6 || values[0] == 1) && values.back() >= 0 && values.back() < values[0] &&
         std::ranges::is_sorted(values, std::greater());
}

bool is_round(double number) {
  if (number == 0) return true;
  const double digits = number * std::pow(10, 2 - std::floor(std::log10(std::abs(number))));
  return is_about(digits, std::round(digits));
}

bool is_from_formula(double number) {
  using std::numbers::pi;
  const double size = std::abs(number);
  const double area = size * size;
  // The first two are from approximations of GELU.
  const std::array named{0.044715, 1.702, std::numbers::e, std::numbers::ln2, std::numbers::ln10};
  return std::ranges::any_of(std::array{1 / size, area, 1 / area, size / pi, size * pi, area * pi, area / pi},
                             is_round) ||
         std::ranges::any_of(named, [&](double each) { return is_about(size, each) || is_about(1 / size, each); });
}

}  // namespace spool::onnx::imported
