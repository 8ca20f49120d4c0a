#include "baton/agent/worker/stage_copy.h"

#include <algorithm>
#include <cmath>

#include "baton/protocol/contracts/footprint.h"

namespace baton {
namespace {

/// A server's copy for one client needs only the graphs for the sizes of that client's batches.
bool needs_graph(const Plan& plan, size_t copy, int graph) {
  const auto* server = std::get_if<ServerRole>(&plan.role);
  return server == nullptr || server->copies.empty() || std::ranges::count(server->copies[copy], graph) > 0;
}

/// Gives the stage the tensors that training changes in place. `first` is the same stage of copy 0, if this
/// is a later copy.
void restore_changing_state(const StageCopy::Recipe& recipe, Stage& stage, const Stage* first) {
  const Plan& plan = recipe.plan;
  const Copies copies = copies_of(plan);
  const auto restore = [&](const std::string& name, bool differs_by_copy) {
    // An optimizer has no state before its first update.
    if (!recipe.weights.contains(name)) return;
    const Tensor& value = first == nullptr ? recipe.weights.at(name) : first->state().at(name);
    // The first copy must not change a tensor that the replica cache keeps.
    const bool needs_own_memory = first == nullptr ? plan.keeps_copies() : differs_by_copy;
    stage.restore(name, needs_own_memory ? value.clone() : value);
  };
  for (const std::string& weight : stage.updated_names()) {
    for (const std::string& slot : plan.optimizers.of(weight).state_names(weight))
      restore(slot, copies.own_optimizers);
    // Versions share their statistics, which no backward pass reads.
    const bool is_shared_statistic = plan.versions() > 1 && !stage.trains(weight);
    restore(weight, copies.own_weights && !is_shared_statistic);
  }
}

}  // namespace

StageCopy::StageCopy(const Recipe& recipe, size_t number, const StageCopy* first) : backend_(recipe.backend) {
  const Plan& plan = recipe.plan;
  for (const StageProgram& program : plan.stages) {
    const StageOptions options{.seed = plan.seed,
                               .optimizers = plan.optimizers,
                               .in_flight = program.in_flight,
                               .progress = recipe.progress,
                               .secret = recipe.secret};
    Stage& compiled = parts_.emplace(program.index, Part{{backend_, options}}).first->second.stage;
    for (int index = 0; index < std::ssize(program.graphs); ++index) {
      const Graph& graph = program.graphs[index];
      for (const std::string& name : state_names(graph)) compiled.restore(name, recipe.weights.at(name));
      // An empty graph holds the place, so that orders can name graphs by the same numbers everywhere.
      compiled.add_graph(needs_graph(plan, number, index) ? graph : Graph{});
      recipe.progress("compiling");
    }
    restore_changing_state(recipe, compiled, first == nullptr ? nullptr : &first->stage(program.index));
  }
}

std::vector<int> StageCopy::stage_indices() const {
  std::vector<int> indices;
  for (const auto& entry : parts_) indices.push_back(entry.first);
  return indices;
}

void StageCopy::overwrite(const StageTensors& tensors) {
  for (const auto& [index, of_stage] : tensors) {
    for (const auto& [name, value] : of_stage) stage(index).overwrite(name, value);
  }
}

void StageCopy::update(const std::vector<GroupUpdate>& updates) {
  for (auto& [index, part] : parts_) {
    if (!updates.empty()) part.stage.update(part.changes, updates);
    part.changes.clear();
  }
}

// This copy's own weights have served its step, so the newest take their place and are updated here.
void StageCopy::catch_up_with(const StageCopy& latest) {
  for (auto& [index, part] : parts_) {
    for (const auto& [name, value] : latest.stage(index).state()) {
      const auto own = part.stage.state().find(name);
      const bool is_shared = own != part.stage.state().end() && own->second.data() == value.data();
      if (is_shared) continue;
      if (part.stage.updated_names().contains(name)) {
        part.stage.overwrite(name, value);
      } else {
        // The optimizer's state appears with the first update. From now on the versions share it.
        part.stage.restore(name, value);
      }
    }
  }
}

std::vector<TensorValue> StageCopy::upload(const Order& order, const Packing& exchange) {
  const Names& names = std::get<UploadState>(order.work).names;
  const std::set<std::string> wanted(names.begin(), names.end());
  std::vector<TensorValue> uploads;
  for (auto& [index, part] : parts_) {
    const auto add = [&, stage_index = index](const std::string& name, Tensor value) {
      uploads.push_back(
          {.sequence = order.sequence, .stage = stage_index, .name = name, .value = std::move(value)});
    };
    for (const auto& [name, change] : part.changes) {
      const std::string key = StateKey{name, StateKey::Kind::change}.text();
      if (!wanted.contains(key)) continue;
      // A statistic's next value is never compressed.
      add(key, part.stage.trains(name) ? pack_gradient(part.stage, name, change, exchange) : change.clone());
    }
    for (const auto& [name, value] : part.stage.state()) {
      if (wanted.contains(name)) add(name, value.clone());
    }
  }
  return uploads;
}

// A sparse form sends only the largest values. The rest stays as a residual, and is added to the next
// gradient (error feedback), so that nothing is lost for good.
Tensor StageCopy::pack_gradient(Stage& stage, const std::string& name, const Tensor& gradient,
                                const Packing& packing) {
  if (!packing.is_sparse()) return backend_.pack(gradient, packing);
  // A step that will be skipped must not spoil the residual.
  if (!std::isfinite(backend_.squared_norms({gradient.moved_to(backend_.memory())})[0]))
    return gradient.clone();
  const std::string key = StateKey{name, StateKey::Kind::residual}.text();
  if (!stage.state().contains(key)) stage.restore(key, Tensor::zeros(gradient.type()));
  const Tensor residual = stage.state().at(key).moved_to(nullptr);
  BATON_CHECK(residual.type() == gradient.type());
  const std::span<float> owed = residual.values<float>();
  std::ranges::transform(owed, gradient.moved_to(nullptr).values<float>(), owed.begin(), std::plus{});
  Tensor packed = pack(residual, packing);
  std::ranges::transform(owed, unpack(packed, gradient.type()).values<float>(), owed.begin(), std::minus{});
  // On a CPU, `residual` is the stage's own tensor. On a GPU it is a copy, which must go back.
  if (backend_.memory() != nullptr) stage.overwrite(key, residual);
  return packed;
}

TensorMap StageCopy::snapshot() const {
  TensorMap state;
  for (const auto& entry : parts_) state.merge(entry.second.stage.snapshot());
  return state;
}

}  // namespace baton
