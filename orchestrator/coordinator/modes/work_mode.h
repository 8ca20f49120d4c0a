// What a generation does once its devices have loaded their plans. Each way of working is one type behind
// this interface: a pipeline, the rounds of clients, or filling a cache.
#pragma once

#include "baton/orchestrator/coordinator/dispatcher.h"

namespace baton {

/// The parts of its generation that a mode works with. They outlive it.
struct ModeContext {
  RunState& run;
  std::shared_ptr<const Deployment> deployment;
  Dispatcher& dispatcher;
};

class WorkMode {
 public:
  enum class Status : uint8_t {
    /// The devices have orders. If nothing comes of those for long, the run has stalled.
    devices_work,
    /// The next orders wait for something else, such as a batch or the disk. That is no stall.
    held_up,
    /// The generation can end, with nothing to replay.
    over,
  };

  WorkMode() = default;
  WorkMode(const WorkMode&) = delete;
  WorkMode& operator=(const WorkMode&) = delete;
  virtual ~WorkMode() = default;

  /// Reports what is done, and issues the orders that can go out now. It is called after every event. With
  /// `is_draining`, it works towards the next point at which it can be over.
  virtual Status advance(bool is_draining) = 0;
  /// Takes an order that is done on all its devices.
  virtual void complete(Ticket ticket) = 0;
  /// An answer to a request that the mode does not know changes nothing.
  virtual void take(work::Answer& answer) = 0;
  /// Why a tensor from a device cannot be right, if it cannot.
  virtual std::optional<std::string> objection(const TensorValue& /*result*/) const { return std::nullopt; }
  /// Returns whether the generation can go on, now that the device is gone.
  virtual bool go_on_without(const std::string& /*device*/, const std::string& /*why*/) { return false; }
  virtual void check_invariants() const = 0;
};

}  // namespace baton
