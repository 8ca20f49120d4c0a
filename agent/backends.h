// Which back end an agent computes with. A GPU must first agree with the CPU on the operator cases.
#pragma once

#include <map>
#include "baton/engine/runtime/backend_check.h"

namespace baton {

class Backends {
 public:
  /// `owners` is the agent's own choice, or "auto".
  Backends(std::string owners, int gpu) : owners_(std::move(owners)), gpu_(gpu) {}

  /// For the experiment's choice, or "auto". If both are, it takes a GPU that passes every case, and else
  /// says once why not. A GPU that was asked for lacks the primitives that fail.
  std::unique_ptr<Backend> make(const std::string& asked, int threads);
  /// The GPU has failed, and is not used again.
  void give_up_gpu(const std::string& why) {
    if (gpu_failure_.empty()) gpu_failure_ = why;
  }

  /// Whether the last choice named a GPU, so that the CPU is no way out.
  bool needs_gpu() const { return needs_gpu_; }

 private:
  std::unique_ptr<Backend> checked_gpu(const std::string& name, bool needs_all);

  std::string owners_;
  int gpu_;
  std::map<std::string, BackendCheck> checks_;
  std::string gpu_failure_;
  bool has_passed_gpu_over_ = false;
  bool needs_gpu_ = false;
};

}  // namespace baton
