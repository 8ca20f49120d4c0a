// A schedule cut by a placement: what each stage runs.
#pragma once

#include <vector>

#include "baton/orchestrator/schedule/run_schedule.h"
#include "baton/protocol/contracts/footprint.h"

namespace baton {

/// What the planner expects of a placement.
struct Forecast {
  struct Load {
    double busy_s = 0;
    /// Includes the agent's own memory.
    int64_t bytes = 0;
    bool recomputes = false;
    bool streams_frozen = false;
  };

  double step_s = 0;
  /// In words, such as "device 'phone'".
  std::string bottleneck;
  std::map<std::string, Load> devices;
};

struct Deployment {
  Placement placement;
  /// One for each entry of the placement.
  std::vector<StageProgram> stages;
  /// By stage and device: those of the replicas after the first, each of which is fitted to its own memory.
  std::map<std::pair<int, std::string>, StageProgram> further_programs;
  /// By stage.
  std::vector<Replicas> replicas;
  /// By device, where the links send changes.
  std::map<std::string, ChangeRoom> change_rooms;
  Forecast forecast;
  /// In the asynchronous pipeline: how many steps each device has under way.
  std::map<std::string, int> versions;

  /// The devices that have a stage, each once, in the order of their first. `clients` stand for their group.
  Names devices(const Names& clients = {}) const;
  const StageProgram& program_on(int stage, const std::string& device) const;
  StageProgram& program_on(int stage, const std::string& device);
  /// The copies of its stages that a device holds. `device` may also name the group of clients.
  Copies copies_on(const Experiment& experiment, const std::string& device) const;
  /// By graph: the bytes that one batch sends between a client's stages and the others.
  Ints bytes_across_clients(const LinkCodecs& codecs) const;
  /// Each input for each stage that reads it in this graph, which has one micro-batch.
  std::vector<TensorValue> address(int graph, const TensorMap& inputs) const;
};

/// The replicas of a stage count as equally fast, and share one program.
Deployment deploy(const Segment& segment, Placement placement);
/// Gives each replica of a stage its speed, and a program of its own.
void deal_stage(Deployment& deployment, int stage, const Ints& speeds);

/// Counts the activations of so many more micro-batches as waiting on each of the stage's devices.
void let_inputs_wait(Deployment& deployment, int stage, int micro_batches);

/// How many copies of its sums a replica may hold beside its arena. Over a slow link all its portions wait to
/// leave. If another replica is late, its slice of all portions waits to be added. Last come each lane's
/// totals.
constexpr double waiting_sums(double own_portions, double all_portions, double replicas, double lanes) {
  const double on_their_way = own_portions + ((all_portions - own_portions) / replicas);
  return on_their_way > lanes ? on_their_way : lanes;
}

/// As Plan::counted has them.
std::map<std::string, AnswerCounts> counted_results(const Phase& phase);

/// The type in which a weight is sent and kept. It is narrow only if no phase of the run trains the weight.
TensorType stored_type_of(const Experiment& experiment, const TensorInfo& weight);
/// Tells each stage which of its frozen weights are narrow.
void mark_narrow_weights(const Experiment& experiment, Deployment& deployment);

/// "0 .. pool1": the first and last layer of a stage.
std::string describe_stage(const Model& model, const Placement& placement, size_t stage);

}  // namespace baton
