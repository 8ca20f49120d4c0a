// Turns a stage's gradients into new weights, and keeps the optimizer's state beside them.
#pragma once

#include "baton/engine/runtime/backend.h"

namespace baton {

/// `state` is always the stage's. `changes` are gradients, and the next values of statistics.
class StageUpdater {
 public:
  StageUpdater(Backend& backend, OptimizerGroups optimizers)
      : backend_(backend), optimizers_(std::move(optimizers)) {}

  void add_parameter(const std::string& name) { trained_.insert(name); }
  const std::set<std::string>& trained() const { return trained_; }
  const std::map<std::string, std::uint32_t>& checksums() const { return checksums_; }

  void begin_step();
  /// Whether any weight has changed since then, within the backward pass or by decide_update().
  bool has_updated() const { return has_updated_; }

  /// These are as in Stage.
  SquaredNorms gradient_norms(const TensorMap& changes);
  void update(TensorMap& state, const TensorMap& changes, const std::vector<GroupUpdate>& updates);
  /// Within the backward pass, where the step's norm is not known yet. So each parameter decides for itself.
  void update_one(TensorMap& state, const std::string& name, const Tensor& gradient,
                  const std::vector<double>& rates);

  /// Lists a graph's changes for decide_update(). They must stay where they are until forget_lists().
  void list_changes(int graph, TensorMap& state, const TensorMap& changes);
  bool has_listed(int graph) const { return lists_.contains(graph); }
  void forget_lists() { lists_.clear(); }
  SquaredNorms decide_update(int graph, TensorMap& state, const std::vector<double>& rates, double clip_norm);

 private:
  /// One parameter, with the optimizer's state for it.
  struct Parameter {
    const Optimizer* optimizer;
    UpdateBuffers buffers;
    /// Of its updates.
    int64_t* count;
  };
  /// A model has hundreds of parameters, and looking each up would take longer than a GPU's step.
  struct ChangeList {
    Names names;
    std::vector<ParameterUpdate> parameters;
    std::vector<size_t> groups;
    std::vector<int> models;
    std::vector<int64_t*> counts;
    std::vector<UpdateBuffers> statistics;
  };

  /// Makes the optimizer's state if there is none.
  Parameter parameter_of(TensorMap& state, const std::string& name) const;
  /// Adds the update to `pending`, or if the gradient is a reference does it at once.
  void apply(TensorMap& state, const std::string& name, const Tensor& gradient, const GroupUpdate& step,
             std::vector<ParameterUpdate>& pending);
  /// Itself, or a copy if the back end cannot read it where it is.
  Tensor readable(const Tensor& gradient) const;

  Backend& backend_;
  OptimizerGroups optimizers_;
  std::set<std::string> trained_;
  /// Of the gradients that update_one() has had in this step.
  SquaredNorms applied_norms_;
  bool has_updated_ = false;
  std::map<std::string, std::uint32_t> checksums_;
  /// By graph.
  std::map<int, ChangeList> lists_;
};

}  // namespace baton
