// What the logs of a run say, in bounded memory. A run that is going and one that is read from its folder
// give the same.
#pragma once

#include <deque>
#include <map>
#include <nlohmann/json.hpp>
#include "baton/orchestrator/records/curve.h"

namespace baton {

class History {
 public:
  /// Reads both logs of a run folder.
  static History read(const std::filesystem::path& folder);

  /// A line of metrics.jsonl or events.jsonl. Throws Json::exception if it is malformed.
  void take(const Json& line);

  /// As `baton status --json` prints it. `summary` is empty until the run ends.
  Json status(const Json& summary, bool is_alive) const;
  /// status(), with the curves and the events.
  Json view(const Json& summary, bool is_alive) const;

  int64_t recoveries() const { return recoveries_; }
  int64_t replayed_steps() const { return replayed_steps_; }
  /// How often a plan has put the same phase's stages elsewhere than the plan before.
  int64_t moves() const { return moves_; }

 private:
  void take_figures(const Json& line);
  void take_scores(double step, const std::string& series, const Json& scores);
  void take_round(const Json& line, const std::string& source, const Json& scores);
  void take_event(const Json& line);
  void take_plan(const Json& line);

  /// The last `step`, `epoch`, `loss` and so on.
  Json latest_ = {{"step", 0}, {"checkpoint_step", nullptr}};
  double time_s_ = 0;
  Json devices_ = Json::object();
  Json plan_ = Json::object();
  /// What the last plan gives each client, for one that is enlisted later.
  std::string client_layers_;
  Curve loss_;
  std::map<std::string, Curve> terms_;
  /// By score, and then by source and model.
  std::map<std::string, std::map<std::string, Curve>> scores_;
  /// With clients, over rounds: each score, its percentiles over the clients as "SCORE.p10", and the "bytes"
  /// so far.
  std::map<std::string, Curve> rounds_;
  std::deque<Json> events_;
  int64_t earlier_events_ = 0;
  int64_t recoveries_ = 0;
  int64_t replayed_steps_ = 0;
  int64_t moves_ = 0;
};

}  // namespace baton
