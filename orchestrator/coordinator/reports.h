// What the coordinator tells the outside about a run.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <variant>

#include "baton/engine/model/scores.h"
#include "baton/orchestrator/coordinator/run_event.h"
#include "baton/orchestrator/experiment/experiment.h"
#include "baton/orchestrator/planner/deployment.h"
#include "baton/orchestrator/planner/fleet.h"
#include "baton/protocol/messages/messages.h"

namespace baton {

/// A generation has begun with this placement.
struct Planned {
  Placement placement;
  std::string phase;
  bool fills_cache = false;
  /// Those that run the stages of the group.
  Names clients;
  Forecast forecast;
};

struct TensorChecksum {
  /// The one that computed it; of several clients, the first by name.
  std::string device;
  uint64_t value = 0;
};
/// Of gradients by their parameters' names, and of what crosses a cut by its CutName.
using Checksums = std::map<std::string, TensorChecksum>;

struct StepReport {
  int64_t step = 0;
  int64_t epoch = 0;
  int64_t samples = 0;
  double loss = 0;
  /// Each term's mean, without its weight.
  Sums terms;
  double rate = 0;
  double gradient_norm = 0;
  /// Since the order before it was first done, so any recovery in between counts.
  double seconds = 0;
  std::string phase;
  /// If its loss or gradient is not finite: where that began, in words. Empty if that is not known.
  std::string cause;
  Checksums checksums;
  /// Without padding; 0 unless the input is tokens.
  int64_t tokens = 0;
  /// The clients that have skipped their batch, since its gradient was not finite, while others have not. The
  /// figures above are without them.
  Names skipped_by;
  /// With differential privacy: at most what has been spent. The loss is then withheld.
  std::optional<double> epsilon;
};

struct ClientScores {
  int64_t samples = 0;
  /// Those of the main model, as Scores::figures() gives them.
  std::map<std::string, double> figures;
};

struct EvaluationReport {
  int64_t step = 0;
  int64_t epoch = 0;
  std::map<std::string, Scores> models;
  /// The phase's first student.
  std::string main;
  int64_t samples = 0;
  Source source = kTest;
  /// The samples of clients that were missing, which the scores leave out.
  int64_t missing_samples = 0;
  /// With clients: the round that it follows, and the scores on each one's own samples.
  int64_t round = 0;
  std::map<std::string, ClientScores> clients;
  /// The owners among them that the scores leave out. Nobody knows the samples of one that has yet to come.
  Names missing_clients;
};

/// A round of the clients, once its checkpoint is whole.
struct RoundReport {
  int64_t round = 0;
  int64_t step = 0;
  /// Those whose work counts, with the samples that each trained on.
  std::map<std::string, int64_t> clients;
  /// Those that were to take part and did not, or not to the end, with the reason.
  std::map<std::string, std::string> missing;
  /// What the method has sent between those clients and the others: weights, variates, activations and
  /// gradients. It is the same with workers as without.
  int64_t bytes = 0;
  /// With a buffer: the clients that began in an earlier round, and how much earlier.
  std::map<std::string, int64_t> staleness;
  /// With secure aggregation: the changes that were beyond its range.
  int64_t clipped_values = 0;
};

/// The tensors that have crossed since the last such report, by sender.
struct Crossed {
  std::map<Party, Crossings> senders;

  void add(const Party& sender, const Crossings& more) {
    Crossings& known = senders[sender];
    for (const auto& [key, traffic] : more) known[key] += traffic;
  }
};

/// The results of one batch of a prediction, from 1.
struct Predicted {
  int64_t batch = 0;
  std::vector<TensorValue> results;
};

/// The next token of a completion.
struct Generated {
  int64_t token = 0;
};

/// What the engines did for one order.
struct WorkReport {
  /// As in OrderDone.
  struct Work {
    double busy_s = 0;
    std::map<std::string, double> seconds;
    std::vector<Span> spans;
    std::map<std::string, double> operations;
    std::map<std::string, double> bytes;
  };

  int64_t step = 0;
  bool trains = false;
  /// It has more than `busy_s`.
  bool is_detailed = false;
  std::map<std::string, Work> devices;
};

struct DeviceReport {
  std::string device;
  Ready ready;
  Usage usage;
  /// The most memory that it may take.
  int64_t limit_bytes = 0;
  /// It has just loaded a plan.
  bool is_ready = false;
};

/// The end of a run that watches its validation data.
struct Verdict {
  bool stopped_early = false;
  int64_t best_step = 0;
  double best_score = 0;
};

using Report = std::variant<RunEvent, Planned, StepReport, EvaluationReport, RoundReport, DeviceReport,
                            Crossed, Predicted, Generated, WorkReport, Verdict>;

/// Of a run with DP-SGD.
struct Surcharge {
  /// Those that it has drawn afresh.
  int64_t steps = 0;
  /// What it has spent with them, and with any that it drew beyond its last step.
  double epsilon = 0;
};

struct Outcome {
  enum class Status : uint8_t { finished, failed, interrupted };

  Status status = Status::finished;
  std::optional<Error> failure;
  /// The last checkpoint's state, if it finished.
  TensorMap weights;
  /// The step of the newest checkpoint on disk; 0 if there is none.
  int64_t saved_step = 0;
  /// The devices that were there in the end, and what was measured.
  std::vector<Offer> offers;
  Fleet fleet;
  std::optional<Surcharge> surcharge;
};

}  // namespace baton
