// Answers Probes. Times are kept in a file, so a kernel is timed once on a device, and only its pace is
// checked again.
#pragma once

#include <filesystem>
#include "baton/engine/runtime/backend.h"
#include "baton/protocol/messages.h"

namespace baton {

class KernelTimes {
 public:
  /// The file is only a cache: one that is missing, damaged or cannot be written costs time and nothing else.
  explicit KernelTimes(std::filesystem::path file) : file_(std::move(file)) {}

  /// `tick` is called for each kernel.
  Profile measure(const Probe& probe, Backend& backend, int threads, size_t most_bytes,
                  const std::function<void()>& tick);

 private:
  std::map<uint64_t, double> read() const;
  void write(const std::map<uint64_t, double>& times) const;

  std::filesystem::path file_;
  /// The one kernel that stands for the device's pace, and its time when the device was measured.
  Graph sample_;
  double sample_s_ = 0;
};

}  // namespace baton
