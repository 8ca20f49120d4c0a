// What a run minimises: data fields, models and loss terms. It builds the whole graph of a step, gradients
// included.
#pragma once

#include "baton/engine/autodiff/autodiff.h"
#include "baton/engine/losses/loss.h"
#include "baton/engine/model/lot.h"
#include "baton/engine/model/lowering.h"
#include "baton/engine/model/part.h"
#include "baton/engine/samples/mixing.h"

namespace baton {

/// A step's metrics, or the counts that they are divided by, by name.
using Sums = std::map<std::string, double>;

struct Objective {
  /// Gives the fields' types. Graphs do not hold its samples.
  Dataset data;
  /// For the fields that losses read.
  Transforms transforms;
  std::vector<Part> parts;
  /// The parts joined, with the losses' adapters among its weights.
  Model model;
  std::vector<Loss> losses;
  /// Of the models' products in training, and for the targets that training reads. Loss terms, evaluation and
  /// predictions are in float32.
  Precision precision = Precision::float32;
  /// Of the fields that the models read, in training.
  Mixing mixing;
  /// If set, a training graph takes a kLotInput in place of the scales, clips each sample's gradient, and has
  /// no metrics.
  std::optional<PrivateGradients> privacy;

  /// The graph's inputs are the fields, as stored, and in training each term's scale_input() and any
  /// cached_input(). Its metrics are each term's sum under its name, and in evaluation its score_sums()
  /// under score_name(). A term that lists its answers gives them as a result.
  ///
  /// Terms are computed in the backward pass. No forward pass then waits for another model's, so a teacher
  /// runs beside its student, and two models that learn from each other cannot block one another.
  Graph build(const std::vector<Lane>& lanes, Mode mode) const;

  /// The same objective for rows that are cut to this length. With 0 they stay as they are.
  Objective with_length(int64_t length) const;

  /// A graph whose results are the cached terms' targets, each under its cached_input().
  Graph build_targets(const std::vector<Lane>& lanes) const;

  /// A graph whose results are the outputs of the first part, under their own names.
  Graph build_outputs(const std::vector<Lane>& lanes) const;

  /// A graph for evaluation whose results are those of these tensors that have floats for each sample. With
  /// losses it takes their scale_input(), and gives the tensors' gradients too, each under its error_name().
  Graph build_tap(int64_t samples, const Names& tensors) const;

  /// Adds the models for the builder's current lane. `averages` keeps the moving averages from lane to lane.
  Lowering lower(Builder& builder, Mode mode, std::map<std::string, Value>& averages,
                 Precision products = Precision::float32, Names also_read = {}) const;

  /// Adds a field, after these transforms and, in training, any mixing.
  Value field(Builder& builder, const std::string& name, const Transforms& applied,
              Mode mode = Mode::evaluation) const;
  /// Those that some model takes as an input.
  std::set<std::string> input_fields() const;
  /// For each term, with micro-batches of so many samples.
  std::vector<Dependence> dependences(int64_t samples) const;

  /// Null if there is none.
  const Part* find_part(std::string_view name) const;

  /// Each field that an embedding looks up, with that operation.
  std::vector<std::pair<std::string, const Operation*>> lookups() const;
  /// Throws, naming the file and the sample, if a field that an embedding looks up has a number outside its
  /// table.
  void check_indices(const Dataset& samples) const;
};

/// The scalar input that holds a term's weight divided by its count over the whole batch.
inline std::string scale_input(const Loss& loss) { return loss.name + "/scale"; }
inline std::string cached_input(const Loss& loss, size_t index) {
  return fmt::format("{}/target{}", loss.name, index);
}
inline std::string error_name(const std::string& tensor) { return tensor + "/error"; }
inline std::string score_name(const Loss& loss, const std::string& what) { return loss.name + "/" + what; }
/// Under this name the owner of a term's labels reports the count over the batch.
inline std::string count_metric(const Loss& loss) { return loss.name + "/count"; }
/// What scale_input() holds.
inline Tensor loss_scale(double weight, double count) {
  return Tensor::floats({}, {static_cast<float>(count > 0 ? weight / count : 0)});
}

}  // namespace baton
