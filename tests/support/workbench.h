// A scratch folder with data and an experiment, and ways to run the real binaries on it.
#pragma once

#include <list>
#include <nlohmann/json.hpp>

#include "baton/engine/platform/child_process.h"
#include "support/checks.h"
#include "support/waiting.h"

namespace baton::test {

using Json = nlohmann::json;

/// Batch normalisation, dropout, clipping, a skip from the first layers to the last, and with 43 samples in
/// batches of 16 as 3 micro-batches, uneven micro-batches and a short last batch. It ends with the `train`
/// section.
inline const std::string kBranchingExperiment = R"(seed: 5
data:
  train: {arrays: {input: x.npy, label: y.npy}}
  test: {arrays: {input: x.npy, label: y.npy}, limit: 21}
  transforms: [{type: normalize, mean: [0.1, -0.1], std: 1.5}]
models:
  net:
    layers:
      - {type: conv, filters: 8, kernel: 3, padding: same, name: stem}
      - batch_norm
      - {type: relu, name: early}
      - {type: conv, filters: 8, kernel: 3, padding: 1, groups: 8}
      - {type: dropout, p: 0.2, name: thinned}
      - {type: residual, layers: [{type: conv, filters: 8, kernel: 1}, batch_norm, gelu]}
      - {type: tanh, name: late}
      - {type: add, from: [early, late]}
      - {type: max_pool, kernel: 2}
      - {type: flatten, name: flat}
      - {type: dropout, p: 0.3}
      - {type: dense, units: 5, name: scores}
train:
  epochs: 3
  batch_size: 16
  micro_batches: 3
  optimizer: {type: adam, lr: 0.01}
  lr_schedule: {type: cosine, warmup_steps: 2}
  clip_norm: 0.5
)";
/// Cuts it in four, so that stage 0 feeds both stage 1 and stage 3.
inline const std::string kFourStages = R"(placement:
  - {device: a, until: early}
  - {device: b, until: thinned}
  - {device: c, until: late}
  - {device: d}
)";

/// A process that has ended but that nobody has reaped yet counts as gone.
bool is_running(int pid);

/// "--set" before each.
Names overrides(const Names& assignments);

class Workbench : public Scratch {
 public:
  /// Writes x.npy and y.npy: 43 pictures of 2 x 8 x 8, and labels of 5 classes.
  Workbench();

  struct Result {
    int status = 0;
    std::string output;  ///< both streams
  };

  /// Starts one of Baton's programs; its output goes to the file `log`.
  ChildProcess& start(const std::string& program, Names arguments, const std::string& log);
  Result finish(ChildProcess& process, const std::string& log) const;
  Result baton(const Names& arguments);

  /// `baton run` on this text, with the run folder `out` and the log `out`.log.
  ChildProcess& start_run(const std::string& experiment, const std::string& out, const Names& arguments = {});
  Result run(const std::string& experiment, const std::string& out, const Names& arguments = {});
  /// Runs, expects success, and returns the final weights.
  TensorMap train(const std::string& experiment, const std::string& out, const Names& arguments = {});
  /// Starts an agent by hand, once the run `out` listens; its log is `name`.log.
  ChildProcess& start_agent(const std::string& out, const std::string& name, const Names& arguments = {});

  std::string token(const std::string& out) const;
  TensorMap weights(const std::string& out) const;
  Json summary(const std::string& out) const { return Json::parse(read(out + "/summary.json")); }
  /// The summary's models without the figures for each class, as a run on owned data has them.
  Json summed_scores(const std::string& out) const;
  /// The whole lines of a .jsonl file.
  std::vector<Json> lines(const std::string& file) const;
  std::vector<Json> events(const std::string& out, const std::string& kind) const;
  void wait_for_step(const std::string& out, int64_t step) const;
  void wait_for_event(const std::string& out, const std::string& kind, size_t count) const;
  void expect_no_agent_left(const std::string& out) const;
  /// Expects a line for each step from 1 to the last, once and in order.
  void expect_each_step_once(const std::string& out) const;
  /// The process id with which a device last joined.
  int pid_of(const std::string& out, const std::string& device) const;

 private:
  /// Agents would take a GPU by default, and most tests compare with the bits of a CPU.
  Variable no_gpu_{"CUDA_VISIBLE_DEVICES", ""};
  std::list<ChildProcess> children_;
};

}  // namespace baton::test
