// What a run minimises: data fields, a model and loss terms. It builds the whole graph of a step, gradients
// included.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "baton/engine/data/transforms.h"
#include "baton/engine/losses/loss.h"
#include "baton/engine/model/lowering.h"

namespace baton {

/// A step's metrics, or the counts that they are divided by, by name.
using Sums = std::map<std::string, double>;

struct Objective {
  /// Gives the fields' types. Graphs do not hold its samples.
  Dataset data;
  Transforms transforms;
  Model model;
  /// The field that each of the model's inputs takes.
  std::map<std::string, std::string> input_fields;
  std::vector<Loss> losses;

  /// The graph's inputs are the fields, as stored, and in training each term's scale_input(). Its metrics are
  /// each term's sum under its name, and in evaluation the right answers under kCorrectMetric.
  Graph build(const std::vector<Lane>& lanes, Mode mode) const;

  /// Adds the model for the builder's current lane. `fields` receives the fields that were read.
  Lowering lower(Builder& builder, Mode mode, std::map<std::string, Value>& fields) const;
  /// A field as the model sees it, added at first use.
  Value field(Builder& builder, const std::string& name, std::map<std::string, Value>& fields) const;
  /// The term whose right answers are counted, if any.
  const Loss* classification() const;

  /// Throws, naming the file and the sample, if a field that an embedding looks up has a number outside its
  /// table.
  void check_indices(const Dataset& samples) const;
};

inline constexpr std::string_view kCorrectMetric = "/correct";

/// The scalar input that holds a term's weight divided by its count over the whole batch.
inline std::string scale_input(const Loss& loss) { return loss.name + "/scale"; }

}  // namespace baton
