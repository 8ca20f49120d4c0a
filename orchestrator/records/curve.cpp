#include "baton/orchestrator/records/curve.h"

#include <nlohmann/json.hpp>

namespace baton {

void Curve::Point::merge(const Point& other) {
  count += other.count;
  steps += other.steps;
  sum += other.sum;
  low = std::min(low, other.low);
  high = std::max(high, other.high);
}

void Curve::add(double step, double value) {
  const Point point{.count = 1, .steps = step, .sum = value, .low = value, .high = value};
  if (!points_.empty() && points_.back().count < width_) {
    points_.back().merge(point);
    return;
  }
  // A full curve halves its resolution, so that its size is bounded however long the run is.
  if (points_.size() == kMostPoints) {
    for (size_t i = 0; i < kMostPoints / 2; ++i) {
      points_[i] = points_[2 * i];
      points_[i].merge(points_[2 * i + 1]);
    }
    points_.resize(kMostPoints / 2);
    width_ *= 2;
  }
  points_.push_back(point);
}

Json Curve::to_json() const {
  const auto column = [&](auto value_of) {
    std::vector<double> values;
    for (const Point& point : points_) values.push_back(value_of(point));
    return values;
  };
  Json json = {
      {"x", column([](const Point& point) { return point.steps / static_cast<double>(point.count); })},
      {"y", column([](const Point& point) { return point.sum / static_cast<double>(point.count); })}};
  if (width_ == 1) return json;
  json["merged"] = width_;
  json["low"] = column([](const Point& point) { return point.low; });
  json["high"] = column([](const Point& point) { return point.high; });
  return json;
}

}  // namespace baton
