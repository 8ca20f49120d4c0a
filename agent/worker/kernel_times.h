// Answers Probes. Times are kept in a file, so a kernel is timed once on a device, and only the device's pace
// is checked again.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>

#include "baton/engine/runtime/backend.h"
#include "baton/protocol/messages/measuring_messages.h"

namespace baton {

class Profiler;

class KernelTimes {
 public:
  /// The file is only a cache: one that is missing, damaged or cannot be written costs time and nothing else.
  explicit KernelTimes(std::filesystem::path file) : file_(std::move(file)) {}

  /// `tick` is called for each kernel.
  Profile measure(const Probe& probe, Backend& backend, int threads, size_t most_bytes,
                  const std::function<void()>& tick);

 private:
  /// Seconds, by a checksum of the kernel and the platform.
  using Times = std::map<uint64_t, double>;
  /// The one kernel that stands for the device's pace, and its time when the device was measured.
  struct Sample {
    Graph graph;
    double seconds = 0;
  };

  Times read() const;
  void write(const Times& times) const;
  void choose_sample(const Graph& kernels, const std::vector<double>& seconds);
  /// How many times as long as its stored time the sample takes. 1 if there is none.
  double pace_under_load(Profiler& profiler) const;
  double pace_against_file(Profiler& profiler) const;

  std::filesystem::path file_;
  std::optional<Sample> sample_;
};

}  // namespace baton
