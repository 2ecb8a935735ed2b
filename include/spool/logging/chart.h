#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#pragma GCC visibility push(default)
namespace spool::logging {

/// A named number over the steps of a run.
struct Curve {
  struct Point {
    std::int64_t step = 0;
    double value = 0;
  };

  std::string name;
  std::vector<Point> points = {};  ///< In the order of their steps.
};

/// Writes an SVG file with a panel for each curve, all over the same steps. A long curve is drawn as the means of a few
/// hundred stretches, and values that are not finite are left out. Throws if there is no curve, or if a name is empty,
/// is not UTF-8 or has a control character.
void write_chart(const std::filesystem::path& path, const std::vector<Curve>& curves);

}  // namespace spool::logging
#pragma GCC visibility pop
