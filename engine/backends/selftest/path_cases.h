// Whole graphs, which a back end may lower as it does a stage's. So they check its fast paths, which single
// kernels never take.
#pragma once

#include "baton/engine/backends/selftest/operator_cases.h"
#include "baton/engine/runtime/backend.h"

namespace baton {

class PathCases {
 public:
  /// `reference` computes what is expected.
  PathCases(const std::vector<OperatorCase>& cases, Backend& reference);

  /// All of them side by side.
  const Graph& graph() const { return graph_; }
  /// Throws if a result is wrong, in a first run or a repeated one.
  void check(Backend& backend) const;
  /// The same for one form to which the back end has lowered graph().
  void check_form(Graph form, Backend& backend) const;

 private:
  struct Expected {
    Tensor value;
    /// The case's number and first primitive.
    std::string origin;
    /// The case's nodes, in `graph_`.
    size_t first_node = 0;
    size_t end_node = 0;
  };

  void add(const OperatorCase& given, const std::string& name, Backend& reference);
  double tolerance_of(const Expected& expected, const Backend& backend) const;

  Graph graph_{.lanes = {{}}};
  TensorMap inputs_;
  /// By output.
  std::vector<Expected> expected_;
};

}  // namespace baton
