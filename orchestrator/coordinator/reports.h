// What the coordinator tells the outside about a run.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <variant>

#include "baton/orchestrator/experiment/experiment.h"
#include "baton/protocol/messages.h"

namespace baton {

/// A line of events.jsonl.
struct RunEvent {
  std::string event;
  std::string device;
  std::optional<int64_t> pid;
  std::optional<int64_t> step;
  std::string detail;
  /// Further numbers, by their keys in the line.
  std::map<std::string, double> figures;
};

struct Planned {
  Placement placement;
  std::string phase;
  bool fills_cache = false;
};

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
};

/// One model on the test data.
struct Scores {
  /// Of its label terms or, with none, of its others.
  double loss = 0;
  std::optional<double> accuracy;
  /// How often it gives its teacher's answer.
  std::optional<double> agreement;
};

struct EvaluationReport {
  int64_t step = 0;
  int64_t epoch = 0;
  std::map<std::string, Scores> models;
  /// The phase's first student.
  std::string main;
};

struct DeviceReport {
  std::string device;
  Ready ready;
  Usage usage;
};

using Report = std::variant<RunEvent, Planned, StepReport, EvaluationReport, DeviceReport>;

struct Outcome {
  enum class Status : uint8_t { finished, failed, interrupted };

  Status status = Status::finished;
  std::optional<Error> failure;
  /// The last checkpoint's state, if it finished.
  TensorMap weights;
  /// The step of the newest checkpoint on disk; 0 if there is none.
  int64_t saved_step = 0;
};

}  // namespace baton
