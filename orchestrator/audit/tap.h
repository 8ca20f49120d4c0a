// Runs a trained model in this process, and gives tensors inside it as a link would carry them.
#pragma once

#include "baton/engine/model/objective.h"
#include "baton/engine/runtime/stage.h"
#include "baton/protocol/messages/plan_messages.h"

namespace baton {

/// The tensors that operations before this position compute, and later ones read.
Names tensors_across(const Objective& objective, int position);

class Tap {
 public:
  struct Options {
    Names tensors;
    LinkCodecs codecs;
    /// A codec treats the samples of one message together.
    int64_t message_samples = 1;
    /// The losses are means over so many samples.
    int64_t batch_size = 1;
  };

  /// The objective must have the values of its data. Where it has losses, there are external errors too.
  Tap(Objective objective, Options options);

  /// For these rows: each tensor that has floats for each sample, and under error_name() its external error.
  /// Noise layers draw afresh each time.
  TensorMap at(std::span<const int64_t> rows);

 private:
  TensorMap run_message(std::span<const int64_t> rows);

  Objective objective_;
  Options options_;
  std::unique_ptr<Backend> backend_;
  std::optional<Stage> stage_;
  /// By their number of samples.
  std::map<int64_t, int> graphs_;
  int64_t step_ = 0;
};

}  // namespace baton
