#include "optim/rates/recipe.h"

#include <cmath>
#include <limits>

#include "src/base/error.h"

namespace spool::optim {

std::int64_t stored_count(double number) {
  if (!(std::abs(number) <= 0x1p63)) fail("load", "a stored schedule has {} as a number of steps", number);
  return number == 0x1p63 ? std::numeric_limits<std::int64_t>::max() : static_cast<std::int64_t>(number);
}

Schedule Recipe::make(std::span<const double> recipe) {
  const auto real = [&](std::size_t index) {
    if (index >= recipe.size()) fail("load", "a stored schedule is cut short");
    return recipe[index];
  };
  const auto count = [&](std::size_t index) { return stored_count(real(index)); };
  switch (count(0)) {
    case kConstant:
      return real(1);
    case kCosine:
      return cosine(real(1), count(2), real(3));
    case kExponential:
      return exponential(real(1), real(2));
    case kFactor:
      return factor(real(1), count(2), real(3));
    case kPolynomial:
      return polynomial(real(1), count(2), real(3), real(4));
    case kMultiStep: {
      std::vector<std::int64_t> milestones;
      for (std::size_t index = 3; index < recipe.size(); ++index) milestones.push_back(count(index));
      return multi_step(real(1), milestones, real(2));
    }
    case kWarmUp: {
      const std::int64_t steps = count(1);
      return warm_up(steps, make(recipe.subspan(2)));
    }
    case kOneCycle:
      return one_cycle(real(1), count(2), {real(3), real(4), real(5)});
    default:
      fail("load", "a stored schedule is of the unknown kind {}", real(0));
  }
}

}  // namespace spool::optim
