#include "examples/support/loss_chart.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <numeric>
#include <stdexcept>
#include <string>
#include <vector>

namespace support {
namespace {

constexpr double kLeft = 64;
constexpr double kRight = 690;
constexpr double kTop = 40;
constexpr double kBottom = 350;
constexpr std::size_t kMostPoints = 400;

struct Point {
  double step;
  double loss;
};

/// The mean loss over each of a few hundred stretches of steps. Those that are not finite are left out.
std::vector<Point> thinned(std::span<const float> losses) {
  std::vector<Point> points;
  const std::size_t stretch = losses.size() / kMostPoints + 1;
  for (std::size_t first = 0; first < losses.size(); first += stretch) {
    const auto part = losses.subspan(first, std::min(stretch, losses.size() - first));
    const double mean = std::accumulate(part.begin(), part.end(), 0.0) / static_cast<double>(part.size());
    if (std::isfinite(mean)) points.push_back({static_cast<double>(first + part.size()), mean});
  }
  return points;
}

/// From 0 to at least `largest`, in round steps.
struct Axis {
  explicit Axis(double largest) : tick(std::pow(10, std::floor(std::log10(largest / 5)))) {
    for (const double factor : {2.0, 2.5, 2.0}) tick *= largest / tick > 6 ? factor : 1;
    ticks = static_cast<int>(std::ceil(largest / tick));
  }

  double place(double value, double from, double to) const { return from + (to - from) * value / (tick * ticks); }

  double tick;
  int ticks;
};

std::string label(double x, double y, std::string_view anchor, const std::string& text) {
  return fmt::format("<text x='{:.1f}' y='{:.1f}' text-anchor='{}'>{}</text>\n", x, y, anchor, text);
}

}  // namespace

std::filesystem::path write_loss_chart(const std::filesystem::path& model, std::span<const float> losses) {
  const std::vector<Point> points = thinned(losses);
  double highest = 1e-6;
  for (const Point& point : points) highest = std::max(highest, point.loss);
  const Axis steps(std::max(static_cast<double>(losses.size()), 5.0));
  const Axis loss(highest);

  std::string svg =
      "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 720 400' font-family='sans-serif' font-size='13'>\n"
      "<rect width='720' height='400' fill='white'/>\n";
  svg += label(kLeft, 24, "start", "Training loss") + label((kLeft + kRight) / 2, 390, "middle", "step");
  for (int tick = 0; tick <= loss.ticks; ++tick) {
    const double y = loss.place(tick * loss.tick, kBottom, kTop);
    svg += fmt::format("<path d='M{} {:.1f}H{}' stroke='#ddd'/>\n", kLeft, y, kRight);
    svg += label(kLeft - 8, y + 4, "end", fmt::format("{:g}", tick * loss.tick));
  }
  for (int tick = 0; tick <= steps.ticks; ++tick) {
    svg += label(steps.place(tick * steps.tick, kLeft, kRight), kBottom + 20, "middle",
                 fmt::format("{:g}", tick * steps.tick));
  }
  svg += "<polyline fill='none' stroke='#1f66b3' stroke-width='1.5' points='";
  for (const Point& point : points) {
    svg += fmt::format("{:.1f},{:.1f} ", steps.place(point.step, kLeft, kRight), loss.place(point.loss, kBottom, kTop));
  }
  svg += "'/>\n</svg>\n";

  std::filesystem::path path = model.parent_path() / (model.stem().string() + "-loss.svg");
  if (!(std::ofstream(path) << svg << std::flush)) throw std::runtime_error("cannot write " + path.string());
  return path;
}

}  // namespace support
