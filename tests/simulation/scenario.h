// An experiment for the simulation, with what an undisturbed run of it gives.
#pragma once

#include "baton/orchestrator/run/scheduled_experiment.h"
#include "support/checks.h"

namespace baton::test {

struct Truth {
  std::map<int64_t, double> losses;
  std::map<int64_t, TensorMap> checkpoints;
  /// Empty until the run has finished.
  TensorMap weights;
  int64_t last_step = 0;
  /// Where it generates text.
  Ints tokens;
};

class Scenario {
 public:
  /// What a disturbed run must have in common with an undisturbed one.
  enum class Promise : uint8_t {
    same_bits,
    /// Each round gives what it would with only the clients that the log names, and no disturbance.
    same_bits_as_its_clients,
    /// It ends, with each step logged once. That is all where half of a dropped client's turn stays in a
    /// server's weights, and in the asynchronous pipeline, which starts each generation with an empty pipe.
    ends,
    /// It does not train, but continues a prompt with the same tokens.
    same_tokens,
  };

  /// The experiment is a small network on ten samples and the devices a, b and c, with these changes. They
  /// may name the language model `decoder`, the file chat.jsonl, and each site's own files.
  explicit Scenario(Names overrides, Promise promise = Promise::same_bits);

  Promise promise() const { return promise_; }
  const Outline& outline() const { return outline_; }
  bool sums_securely() const;
  /// The folder with the data, which owners may read.
  const std::filesystem::path& folder() const { return scratch_.path(); }
  /// Reads the experiment once for each set of owners, who must always say the same. The run began with those
  /// of `first`.
  const ScheduledExperiment& prepare(const Descriptions& first, const Descriptions& all);
  /// Only after prepare(), and only for what no late site changes.
  const Experiment& experiment() const { return readings_.begin()->second.experiment; }

  Truth truth;
  /// The checkpoints after each sequence of rounds, where a round is the names of its clients.
  std::map<std::vector<Names>, Checkpoint> after_rounds;

 private:
  Scratch scratch_;
  ExperimentFile file_;
  Promise promise_;
  Outline outline_;
  Descriptions descriptions_;
  std::map<std::pair<Names, Names>, ScheduledExperiment> readings_;
};

}  // namespace baton::test
