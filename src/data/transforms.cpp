#include "spool/data/transforms.h"

#include <algorithm>
#include <cmath>

#include "spool/ops/indexing.h"
#include "spool/ops/interpolate.h"
#include "spool/ops/joining.h"
#include "spool/ops/random.h"
#include "spool/ops/rearranging.h"
#include "src/ops/elementwise/pointwise.h"
#include "src/ops/spatial/windows.h"

namespace spool::data {
namespace {

void require_images(std::string_view op, const Tensor& images) {
  if (images.dim() != 3 && images.dim() != 4)
    fail(op, "needs [channels, height, width] or a batch of those, but got {}", images.shape());
}

/// The height and width of a part that fits within the images.
Sizes part_size(std::string_view op, const Tensor& images, const Sizes& size) {
  require_images(op, images);
  const Sizes part = for_each_axis(op, "the size", size, 2, 1);
  if (part[0] > images.size(-2) || part[1] > images.size(-1))
    fail(op, "{} does not fit within {}", to_string(part), images.shape());
  return part;
}

/// The shape of one number for each image of a batch.
Shape per_image(const Tensor& batch) { return along_axis(0, 4, batch.size(0)); }

}  // namespace

Tensor crop(const Tensor& images, int64_t top, int64_t left, const Sizes& size) {
  const Sizes part = part_size("crop", images, size);
  if (top < 0 || left < 0 || top > images.size(-2) - part[0] || left > images.size(-1) - part[1]) {
    fail("crop", "{} from row {} and column {} does not fit within {}", to_string(part), top, left, images.shape());
  }
  return images.slice(-2, top, top + part[0]).slice(-1, left, left + part[1]);
}

Tensor center_crop(const Tensor& images, const Sizes& size) {
  const Sizes part = part_size("center_crop", images, size);
  // A tie goes to the even position, as in torchvision.
  const auto half = [](int64_t spare) { return std::llrint(static_cast<double>(spare) / 2); };
  return crop(images, half(images.size(-2) - part[0]), half(images.size(-1) - part[1]), part);
}

Tensor random_crop(const Tensor& images, const Sizes& size, const RandomCropOptions& options) {
  require_images("random_crop", images);
  Tensor result = pad(images, std::vector(4, options.padding));
  const Sizes part = part_size("random_crop", result, size);
  for (const int axis : {-2, -1}) {
    const int64_t length = part[axis + 2];
    const int64_t choices = result.size(axis) - length + 1;
    if (images.dim() == 3) {
      const auto start = randint(choices, {}).item<int64_t>();
      result = result.slice(axis, start, start + length);
      continue;
    }
    const TensorOptions there{.device = images.device()};
    Shape shape = result.shape();
    shape[axis + 4] = length;
    const Tensor positions =
        randint(choices, per_image(images), there) + arange(length, there).reshape(along_axis(axis + 4, 4, length));
    result = gather(result, axis, positions.expand(shape));
  }
  return result;
}

Tensor random_flip(const Tensor& images, double p) {
  require_images("random_flip", images);
  if (!(p >= 0 && p <= 1)) fail("random_flip", "p must be between 0 and 1, but is {}", p);
  if (images.dim() == 3) return rand({}).item<double>() < p ? flip(images, -1) : images;
  return where(rand(per_image(images), {.device = images.device()}) < p, flip(images, -1), images);
}

Tensor resize(const Tensor& images, const Sizes& size) {
  require_images("resize", images);
  if (images.dim() == 3) return resize(images.unsqueeze(0), size)[0];
  return interpolate(images, {.size = size, .mode = Interpolation::linear, .antialias = true});
}

Tensor resize_shorter_side(const Tensor& images, int64_t length) {
  require_images("resize_shorter_side", images);
  const int64_t wanted = for_each_axis("resize_shorter_side", "the length", length, 1, 1)[0];
  const int64_t shorter = std::max<int64_t>(std::min(images.size(-2), images.size(-1)), 1);
  return resize(images, {images.size(-2) * wanted / shorter, images.size(-1) * wanted / shorter});
}

Tensor random_resized_crop(const Tensor& images, const Sizes& size, const RandomResizedCropOptions& options) {
  require_images("random_resized_crop", images);
  const auto& [scale, ratio] = options;
  if (!(scale[0] > 0 && scale[0] <= scale[1] && scale[1] <= 1 && ratio[0] > 0 && ratio[0] <= ratio[1] &&
        ratio[1] < 1e9)) {
    fail("random_resized_crop", "the ranges must be positive and ascending, and the scale at most 1");
  }
  if (images.dim() == 4) {
    std::vector<Tensor> parts = unbind(images);
    for (Tensor& part : parts) part = random_resized_crop(part, size, options);
    return parts.empty() ? resize(images, size) : stack(parts);
  }

  constexpr int kTries = 10;
  const auto height = static_cast<double>(images.size(1));
  const auto width = static_cast<double>(images.size(2));
  const std::vector<double> draws = rand({2 * kTries}, {.dtype = DType::f64}).to_vector<double>();
  for (int attempt = 0; attempt < kTries; ++attempt) {
    const double area = height * width * std::lerp(scale[0], scale[1], draws[2 * attempt]);
    const double aspect = ratio[0] * std::pow(ratio[1] / ratio[0], draws[2 * attempt + 1]);
    const Sizes part{std::llround(std::sqrt(area / aspect)), std::llround(std::sqrt(area * aspect))};
    if (part[0] > 0 && part[1] > 0 && part[0] <= images.size(1) && part[1] <= images.size(2))
      return resize(random_crop(images, part), size);
  }
  // The image is so narrow that only its middle can have such proportions.
  const auto side = [](double most, double wanted) {
    return std::max<int64_t>(std::llround(std::min(most, wanted)), 1);
  };
  return resize(center_crop(images, {side(height, width / ratio[0]), side(width, height * ratio[1])}), size);
}

Tensor normalize(const Tensor& images, const std::vector<double>& mean, const std::vector<double>& stddev) {
  require_images("normalize", images);
  const DType dtype = is_floating(images.dtype()) ? images.dtype() : DType::f32;
  const auto by_channel = [&](std::vector<double> numbers) {
    if (numbers.size() != 1 && std::ssize(numbers) != images.size(-3))
      fail("normalize", "{} numbers do not fit the channels of {}", numbers.size(), images.shape());
    for (double& number : numbers) number *= images.dtype() == DType::u8 ? 255 : 1;
    return tensor(numbers, {std::ssize(numbers), 1, 1}, {dtype, images.device()});
  };
  if (std::ranges::count(stddev, 0.0) > 0) fail("normalize", "a deviation is 0");
  // Channels-first, the rows are long enough for vectors.
  return fuse([](auto x, auto center, auto spread) { return (x - center) / spread; }, images.contiguous(),
              by_channel(mean), by_channel(stddev));
}

}  // namespace spool::data
