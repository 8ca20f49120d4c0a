// A value over the steps of a run, in bounded memory. Neighbouring points merge as the run grows.
#pragma once

#include <vector>
#include "baton/orchestrator/records/run_log.h"

namespace baton {

class Curve {
 public:
  static constexpr size_t kMostPoints = 512;

  void add(double step, double value);
  /// The lists `x` and `y`. Once points have merged, they hold means, `low` and `high` the extremes, and
  /// `merged` says how many values make a point.
  Json to_json() const;

 private:
  struct Point {
    int64_t count = 0;
    double steps = 0;
    double sum = 0;
    double low = 0;
    double high = 0;

    void merge(const Point& other);
  };

  std::vector<Point> points_;
  int64_t width_ = 1;
};

}  // namespace baton
