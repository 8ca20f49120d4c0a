// One copy of a device's compiled stages, with their state. A server has a copy for each client, and the
// asynchronous pipeline one for each version of the weights. Any other device has one.
#pragma once

#include <map>
#include <optional>

#include "baton/agent/core/jobs.h"
#include "baton/agent/worker/drift_corrector.h"
#include "baton/agent/worker/gradient_noise.h"
#include "baton/engine/formats/spool.h"

namespace baton {

class StageCopy {
 public:
  /// What all copies of a plan are compiled with.
  struct Recipe {
    const Plan& plan;
    Backend& backend;
    /// As in StageOptions.
    KernelListener progress;
    uint64_t secret = 0;
  };

  /// Compiles copy `number`, which then needs its state from one of the next two.
  StageCopy(const Recipe& recipe, size_t number);
  /// For copy 0. `weights` are as in a LoadJob.
  void load(const Recipe& recipe, const TensorMap& weights);
  /// For the others, which share with copy 0 what the plan allows.
  void load_from(const Plan& plan, const StageCopy& first);

  Stage& stage(int index) { return parts_.at(index).stage; }
  const Stage& stage(int index) const { return parts_.at(index).stage; }
  std::vector<int> stage_indices() const;
  /// What a stage's next update applies: its gradients, and the next values of its statistics.
  TensorMap& changes(int index) { return parts_.at(index).changes; }

  /// Before each task of a stage.
  void look_at_inputs(int index, const TensorMap& inputs) { parts_.at(index).noise.look_at(inputs); }
  /// After a stage's last pass: takes its changes, and corrects them or adds noise if the plan says so.
  void take_changes(int index, int graph);

  void restore(const RestoreJob& job);
  /// Uses up the changes of the job's stages.
  void update(const UpdateJob& job);
  /// For versions: takes over the state of the one that has made the latest update.
  void catch_up_with(const StageCopy& latest);

  /// Copies of the changes and the state that an upload names, but for the stages that are `left_out`.
  /// Gradients are packed as `exchange` says.
  std::vector<TensorValue> upload(const Order& order, const Packing& exchange, const std::set<int>& left_out,
                                  const Spool& spool);
  /// One among a stage's changes. With a sparse form, call it once for a step.
  Tensor pack_gradient(int index, const std::string& name, const Packing& packing);
  /// As Stage::changing_state(), of all its stages.
  TensorMap changing_state() const;

 private:
  struct Part {
    Stage stage;
    DriftCorrector corrector;
    GradientNoise noise;
    TensorMap changes;
  };

  Backend& backend_;
  std::map<int, Part> parts_;  ///< by stage
};

}  // namespace baton
