// Saves checkpoints on a thread of its own, so that a slow disk holds up neither orders nor heartbeats.
#pragma once

#include <future>
#include "baton/engine/platform/doorbell.h"
#include "baton/orchestrator/checkpoints/store.h"

namespace baton {

class CheckpointWriter {
 public:
  explicit CheckpointWriter(CheckpointStore& store) : store_(store) {}

  /// One at a time: take its result before starting the next.
  void start(Checkpoint checkpoint) {
    writing_ = std::async(std::launch::async, [this, checkpoint = std::move(checkpoint)] {
      std::optional<Error> failure;
      try {
        store_.save(checkpoint);
      } catch (const Error& caught) {
        failure = caught;
      } catch (const std::exception& caught) {
        failure = Error(Code::write, caught.what());
      }
      done_.ring();
      return failure;
    });
  }

  /// Readable when a result waits.
  int descriptor() const { return done_.descriptor(); }
  bool has_result() const { return done_.answer(); }
  /// After has_result(): why the write failed, if it did.
  std::optional<Error> take_result() { return writing_.get(); }

 private:
  CheckpointStore& store_;
  Doorbell done_;
  /// Last, because its destructor waits for the write.
  std::future<std::optional<Error>> writing_;
};

}  // namespace baton
