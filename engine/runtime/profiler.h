// Times kernels one by one, on made-up values. It holds only the largest one's tensors, so a device can
// measure a model that it could never load.
#pragma once

#include <optional>
#include "baton/engine/memory/arena.h"
#include "baton/engine/runtime/backend.h"

namespace baton {

/// Equal for nodes whose kernels do the same work.
std::string kernel_signature(const Graph& graph, const Node& node);

struct Timing {
  double least_s = 0;
  double mean_s = 0;
  /// The mean processor time of the calling thread, which leaves out what other programs take from it.
  double own_s = 0;
};

class Profiler {
 public:
  /// `still_working` is as in a KernelCall.
  Profiler(
      Backend& backend, size_t most_bytes, std::function<void()> still_working = [] {})
      : backend_(backend), most_bytes_(most_bytes), still_working_(std::move(still_working)) {}

  /// Repeats the kernel for about `budget_ms`. Nothing if the back end lacks it or its tensors are too large.
  std::optional<Timing> time(const Graph& graph, const Node& node, double budget_ms);
  /// For one value of a parameter: its part in the norm, and its update.
  double time_update_s(const Optimizer& optimizer);

 private:
  Backend& backend_;
  size_t most_bytes_;
  std::function<void()> still_working_;
  Arena arena_;
};

}  // namespace baton
