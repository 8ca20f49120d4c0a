// The folder that records a run. docs/commands.md describes its files.
#pragma once

#include <filesystem>
#include <fstream>
#include <string>

#include "baton/orchestrator/telemetry/run_status.h"

namespace baton {

class RunFolder {
 public:
  /// Throws if the folder already holds a run.
  static void check_free(const std::filesystem::path& folder);

  /// Makes the folder and writes experiment.yaml.
  RunFolder(std::filesystem::path folder, const Experiment& experiment);

  const std::filesystem::path& path() const { return folder_; }
  std::filesystem::path token_file() const { return folder_ / "join-token"; }
  std::filesystem::path weights_file() const { return folder_ / (model_name_ + ".safetensors"); }

  void publish_token(const std::string& token) const;
  /// Appends to metrics.jsonl or events.jsonl.
  void record(double time_s, const Report& report);
  /// Writes the weights, if the run finished, and then summary.json.
  void finish(double time_s, const Outcome& outcome, const RunStatus& status, int64_t dropped_frames);

 private:
  void append(std::ofstream& file, const std::string& line);

  std::filesystem::path folder_;
  const Experiment& experiment_;
  std::string model_name_;
  std::ofstream metrics_;
  std::ofstream events_;
};

}  // namespace baton
