// Gives the tensors that leave a device the form that the experiment asks of its links, and turns the changes
// that arrive back into values.
#pragma once

#include <map>
#include <vector>

#include "baton/agent/core/jobs.h"
#include "baton/engine/formats/sample_changes.h"

namespace baton {

/// Lives for one plan. So do the other ends of its links, and all forget their samples together.
class LinkCoder {
 public:
  /// The back end must outlive it.
  LinkCoder(const Plan& plan, Backend& backend);

  /// A copy of a task's output, to send. `place` counts the task's outputs for other stages.
  Tensor encode(const TaskJob& job, const Graph& graph, const Output& output, int place, const Tensor& value);
  /// Stage::run() unpacks all other forms itself.
  void decode(const TaskJob& job, const Graph& graph, TensorMap& inputs);

 private:
  bool sends_changes(const TaskJob& job, const std::string& name) const;

  Backend& backend_;
  LinkCodecs codecs_;
  std::vector<Replicas> replicas_;
  std::string device_;
  int64_t most_bytes_;
  SampleChanges sent_;
  /// By stage.
  std::map<int, SampleChanges> received_;
  int64_t link_bytes_;
};

}  // namespace baton
