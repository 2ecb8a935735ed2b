#include "spool/logging/chart.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "src/base/error.h"
#include "src/base/pending_file.h"
#include "src/logging/entries.h"

namespace spool::logging {
namespace {

// The layout of one panel.
constexpr int kWidth = 720;
constexpr int kHeight = 300;
constexpr double kLeft = 76;
constexpr double kRight = 690;
constexpr double kTop = 40;
constexpr double kBottom = 250;

constexpr std::size_t kMostPoints = 400;
constexpr std::size_t kMostDots = 60;
constexpr double kLargestValue = 1e300;  ///< Beyond it, the width of an axis would overflow.
constexpr const char* kColour = "#1f66b3";

struct Range {
  void include(double value) { *this = {std::min(lowest, value), std::max(highest, value)}; }

  double lowest = HUGE_VAL;
  double highest = -HUGE_VAL;
};

/// Covers a range in a few round steps.
class Axis {
 public:
  explicit Axis(Range range) {
    if (range.lowest > range.highest) range = {0, 1};
    // A range that the labels could not tell apart is widened.
    const double size = std::max({std::abs(range.lowest), std::abs(range.highest), 1e-30});
    if (range.highest - range.lowest < size * 1e-4) range = {range.lowest - size / 10, range.highest + size / 10};
    const double width = range.highest - range.lowest;
    tick_ = std::pow(10, std::floor(std::log10(width / 5)));
    for (const double factor : {2.0, 2.5, 2.0}) tick_ *= width / tick_ > 6 ? factor : 1;
    first_ = static_cast<int>(std::floor(range.lowest / tick_));
    last_ = static_cast<int>(std::ceil(range.highest / tick_));
  }

  std::vector<double> ticks() const {
    std::vector<double> values;
    for (int index = first_; index <= last_; ++index) values.push_back(index * tick_);
    return values;
  }

  double place(double value, double from, double to) const {
    return from + (to - from) * (value / tick_ - first_) / (last_ - first_);
  }

 private:
  double tick_;
  int first_;
  int last_;
};

/// The mean over each of a few hundred stretches, at the stretch's last step.
std::vector<Curve::Point> thinned(std::vector<Curve::Point> points) {
  std::erase_if(points, [](const Curve::Point& each) { return !(std::abs(each.value) < kLargestValue); });
  std::vector<Curve::Point> means;
  const std::size_t stretch = points.size() / kMostPoints + 1;
  for (std::size_t first = 0; first < points.size(); first += stretch) {
    const auto part = std::span(points).subspan(first, std::min(stretch, points.size() - first));
    means.push_back({part.back().step});
    for (const Curve::Point& each : part) means.back().value += each.value / static_cast<double>(part.size());
  }
  return means;
}

std::string label(double x, double y, std::string_view anchor, std::string_view text) {
  std::string escaped;
  for (const char each : text)
    escaped += each == '&' || each == '<' || each == '>' ? fmt::format("&#{};", int{each}) : std::string(1, each);
  return fmt::format("<text x='{:.1f}' y='{:.1f}' text-anchor='{}'>{}</text>\n", x, y, anchor, escaped);
}

std::string panel(const Curve& curve, const Axis& steps, double top) {
  const std::vector<Curve::Point> points = thinned(curve.points);
  Range range;
  for (const Curve::Point& point : points) range.include(point.value);
  const Axis values(range);
  const auto x_of = [&](double step) { return steps.place(step, kLeft, kRight); };
  const auto y_of = [&](double value) { return top + values.place(value, kBottom, kTop); };

  std::string svg = label(kLeft, top + 24, "start", curve.name);
  svg += label((kLeft + kRight) / 2, top + kBottom + 40, "middle", "step");
  for (const double value : values.ticks()) {
    svg += fmt::format("<path d='M{} {:.1f}H{}' stroke='#ddd'/>\n", kLeft, y_of(value), kRight);
    svg += label(kLeft - 8, y_of(value) + 4, "end", fmt::format("{:g}", value));
  }
  for (const double step : steps.ticks())
    svg += label(x_of(step), top + kBottom + 20, "middle", fmt::format("{:.0f}", step));
  std::string line;
  for (const auto& [step, value] : points) {
    const double x = x_of(static_cast<double>(step));
    line += fmt::format("{:.1f},{:.1f} ", x, y_of(value));
    if (points.size() <= kMostDots)
      svg += fmt::format("<circle cx='{:.1f}' cy='{:.1f}' r='2.5' fill='{}'/>\n", x, y_of(value), kColour);
  }
  return svg + fmt::format("<polyline fill='none' stroke='{}' stroke-width='1.5' points='{}'/>\n", kColour, line);
}

}  // namespace

void write_chart(const std::filesystem::path& path, const std::vector<Curve>& curves) {
  if (curves.empty()) fail("write_chart", "there is no curve to draw");
  Range steps{0, 5};  // At least this wide, so that every tick is a whole step.
  for (const Curve& curve : curves) {
    require_name("write_chart", curve.name);
    for (const Curve::Point& point : curve.points) steps.include(static_cast<double>(point.step));
  }
  PendingFile file("write_chart", path);
  file.write(fmt::format(
      "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {0} {1}' font-family='sans-serif' font-size='13'>\n"
      "<rect width='{0}' height='{1}' fill='white'/>\n",
      kWidth, kHeight * curves.size()));
  for (std::size_t index = 0; index < curves.size(); ++index)
    file.write(panel(curves[index], Axis(steps), static_cast<double>(kHeight * index)));
  file.write("</svg>\n");
  file.commit();
}

}  // namespace spool::logging
