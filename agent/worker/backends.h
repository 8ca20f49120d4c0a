// Which back end an agent computes with. A GPU must first agree with the CPU on the operator cases.
#pragma once

#include <map>
#include <optional>

#include "baton/engine/backends/selftest/backend_check.h"

namespace baton {

class Backends {
 public:
  /// `owners_choice` is the back end that the agent was started with, or "auto".
  Backends(std::string owners_choice, int gpu) : owners_choice_(std::move(owners_choice)), gpu_(gpu) {}

  /// `asked` is the experiment's choice. If both choices are "auto", this takes a GPU that passes every case,
  /// or else says once why it takes the CPU. A GPU that was asked for by name is used even if some primitives
  /// fail their cases, but without those.
  std::unique_ptr<Backend> make(const std::string& asked, int threads);
  /// The GPU has failed, and is not used again.
  void give_up_gpu(const std::string& why) {
    if (!gpu_failure_) gpu_failure_ = why;
  }

  /// Whether the last choice named a GPU, so that the CPU is no way out.
  bool needs_gpu() const { return needs_gpu_; }

 private:
  std::unique_ptr<Backend> checked_gpu(const std::string& name, bool needs_all);

  std::string owners_choice_;
  int gpu_;
  /// By back end. Each is checked once, since that takes a while.
  std::map<std::string, BackendCheck> checks_;
  std::optional<std::string> gpu_failure_;
  bool has_passed_gpu_over_ = false;
  bool needs_gpu_ = false;
};

}  // namespace baton
