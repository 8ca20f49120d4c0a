// Answering a prompt with a run's language model, or with a pretrained one.
#pragma once

#include "baton/orchestrator/experiment/trained.h"
#include "baton/orchestrator/launch/identity.h"
#include "baton/orchestrator/records/run_log.h"
#include "baton/orchestrator/run/observer.h"
#include "baton/orchestrator/run/stop_source.h"

namespace baton {

struct GenerationOptions {
  /// `automatic` takes the run's devices if weights stayed on them, or if none of them has room for the
  /// model.
  enum class Place : uint8_t { automatic, here, devices };

  /// In place of a run's folder it may have what `pretrained` takes.
  TrainedRun source;
  std::string prompt;
  /// The prompt is not put into the chat template.
  bool is_raw = false;
  int64_t most_tokens = 256;
  Sampling sampling;
  /// For a pretrained model: "int8", "int4", or empty.
  std::string quantize;
  Place place = Place::automatic;
  /// In this process; 0 for all cores.
  int threads = 0;
  Listening listening;
  /// Gets the answer piece by piece, in whole characters, on the caller's thread.
  std::function<void(std::string_view)> on_text = [](std::string_view /*text*/) {};
};

struct Answer {
  /// Without special tokens.
  std::string text;
  /// With the end token, if the answer has ended.
  Ints tokens;
  Ints prompt_tokens;
  /// From the first new token to the last. Nothing if there is only one.
  std::optional<double> tokens_per_s;
};

/// As `baton generate --json` prints it.
Json to_json(const Answer& answer);

/// Throws its failure, or Cancelled.
Answer generate_answer(const GenerationOptions& options, Observer& observer, const StopSource& stop);

}  // namespace baton
