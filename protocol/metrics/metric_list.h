// The answer to one scrape by Prometheus. It is made anew each time, so a series ends with what it describes.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

namespace baton {

inline constexpr const char* kMetricsType = "text/plain; version=0.0.4";

struct Histogram {
  explicit Histogram(std::vector<double> bounds)
      : upper_bounds(std::move(bounds)), counts(upper_bounds.size() + 1) {}
  void observe(double value);

  std::vector<double> upper_bounds;
  /// The last is of those above all bounds.
  std::vector<double> counts;
  double sum = 0;
};

class MetricList {
 public:
  using Labels = std::map<std::string, std::string>;

  MetricList();
  ~MetricList();

  /// The name gets "baton_" before it. One that ends in "_total" is a counter, and any other a gauge.
  void add(const std::string& name, const char* help, double value, const Labels& labels = {});
  void add(const std::string& name, const char* help, const Histogram& histogram);
  std::string text() const;

 private:
  struct Families;

  std::unique_ptr<Families> families_;
};

}  // namespace baton
