#include "baton/protocol/metrics/metric_list.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>
#include <algorithm>

namespace baton {

void Histogram::observe(double value) {
  ++counts[std::ranges::lower_bound(upper_bounds, value) - upper_bounds.begin()];
  sum += value;
}

struct MetricList::Families : prometheus::Registry {};

MetricList::MetricList() : families_(std::make_unique<Families>()) {}
MetricList::~MetricList() = default;

void MetricList::add(const std::string& name, const char* help, double value, const Labels& labels) {
  if (name.ends_with("_total"))
    prometheus::BuildCounter()
        .Name("baton_" + name)
        .Help(help)
        .Register(*families_)
        .Add(labels)
        .Increment(value);
  else
    prometheus::BuildGauge().Name("baton_" + name).Help(help).Register(*families_).Add(labels).Set(value);
}

void MetricList::add(const std::string& name, const char* help, const Histogram& histogram) {
  prometheus::BuildHistogram()
      .Name("baton_" + name)
      .Help(help)
      .Register(*families_)
      .Add({}, histogram.upper_bounds)
      .ObserveMultiple(histogram.counts, histogram.sum);
}

std::string MetricList::text() const { return prometheus::TextSerializer().Serialize(families_->Collect()); }

}  // namespace baton
