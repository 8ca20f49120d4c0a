// Writes the code that gives one element of any tensor, by following the graph back to what is in memory.
#pragma once

#include "baton/engine/backends/gpu/fusion/code_writer.h"
#include "baton/engine/backends/gpu/fusion/groups.h"

namespace baton::gpu {

/// What a generated function takes after its context and its block, in this order.
struct Parameters {
  std::vector<TensorId> inputs;
  std::vector<TensorId> outputs;
  /// As in a Launch.
  std::vector<std::pair<std::string, int64_t>> random_streams;
};

class Elements {
 public:
  /// A thread takes `lanes` neighbouring elements at a time. All four must outlive it.
  Elements(const FusibleNodes& nodes, const Grouping& grouping, const Group& group, CodeWriter& code,
           int lanes);

  const Parameters& parameters() const { return parameters_; }

  /// The name of a variable.
  std::string value(TensorId id, const Index& index);
  /// The arguments of Sum::add(): the two factors if the tensor is a product that only this kernel has.
  std::string term(TensorId id, const Index& index);
  /// From now on the tensor has these values: one for all elements, or one for each offset of an index.
  void fix(TensorId id, Names values) { fixed_[id] = std::move(values); }
  /// Writes `count` elements from `first` on of those results of the member that are stored.
  void store(int member, const Index& first, int count, const std::string& condition);

 private:
  Names operands_of(const Node& node, const Index& index);
  std::string computed(const Node& node, const Index& index);
  bool is_in_memory(TensorId id) const;
  /// How many neighbours one load may take.
  int64_t widest_load(TensorId id) const;
  std::string loaded(TensorId id, const Index& index);
  /// Zero where it does not exist. Nothing unless the tensor is in memory, as it is or in bf16.
  std::optional<std::string> loaded_or_zero(TensorId id, const GuardedIndex& there);
  std::string widened_weight(const Node& node, const Index& index);
  std::string shifted(const Node& node, const Index& index);
  std::string joined(const Node& node, const Index& index);
  std::string gathered(const Node& node, const Index& index);
  std::string one_hot(const Node& node, const Index& index);
  std::string dropped_out(const Node& node, const Index& index);
  std::string input_name(TensorId id);
  std::string output_name(TensorId id);

  const FusibleNodes& nodes_;
  const Graph& graph_;
  const Grouping& grouping_;
  const Group& group_;
  CodeWriter& code_;
  int lanes_;
  Parameters parameters_;
  std::map<TensorId, Names> fixed_;
};

}  // namespace baton::gpu
