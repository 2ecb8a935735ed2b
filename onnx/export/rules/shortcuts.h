#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <source_location>
#include <tuple>
#include <vector>

namespace spool::onnx {

/// The places where an op or a rule has a plain form for some sizes and a general one for all. Each visit to such a
/// place takes the plain form until a run shows that it cannot, and the general one from then on.
class Shortcuts {
 public:
  void open_run() {
    for (auto& [key, place] : places_) place.visited = 0;
    failed_.clear();
  }

  /// For a run that the model completed. Returns whether a shortcut has been given up, which outdates earlier runs.
  bool close_run() {
    for (const auto& [place, visit] : failed_) place->visits[visit].is_given_up = true;
    return !failed_.empty();
  }

  /// Forgets the sizes that were seen, since a general form may visit places that the plain one did not.
  void start_over() {
    for (auto& [key, place] : places_) {
      for (Visit& visit : place.visits) visit.first_size.reset();
    }
  }

  bool holds_always(bool condition, std::source_location where) {
    Place& place = enter(where);
    return leave(place, condition);
  }

  bool stays_fixed(std::int64_t size, std::source_location where) {
    Place& place = enter(where);
    std::optional<std::int64_t>& first = place.visits[place.visited].first_size;
    if (!first) first = size;
    return leave(place, *first == size);
  }

 private:
  struct Visit {
    bool is_given_up = false;
    std::optional<std::int64_t> first_size;
  };

  struct Place {
    std::vector<Visit> visits;
    std::size_t visited = 0;
  };

  Place& enter(std::source_location where) {
    Place& place = places_[{where.file_name(), where.line(), where.column()}];
    if (place.visited == place.visits.size()) place.visits.emplace_back();
    return place;
  }

  bool leave(Place& place, bool condition) {
    const std::size_t visit = place.visited++;
    if (place.visits[visit].is_given_up) return false;
    if (!condition) failed_.emplace_back(&place, visit);
    return condition;
  }

  std::map<std::tuple<const void*, unsigned, unsigned>, Place> places_;
  std::vector<std::pair<Place*, std::size_t>> failed_;
};

}  // namespace spool::onnx
