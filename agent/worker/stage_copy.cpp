#include "baton/agent/worker/stage_copy.h"

#include <algorithm>
#include <cmath>

#include "baton/engine/formats/narrow_weights.h"
#include "baton/protocol/contracts/footprint.h"

namespace baton {
namespace {

/// A server's copy for one client needs only the graphs for the sizes of that client's batches.
bool needs_graph(const Plan& plan, size_t copy, int graph) {
  const auto* server = std::get_if<ServerRole>(&plan.role);
  return server == nullptr || server->copies.empty() || std::ranges::count(server->copies[copy], graph) > 0;
}

/// A weight that never changes, in the form and the place in which the stages hold it.
Tensor held_form(const Tensor& stored, const std::string& name, const std::map<std::string, size_t>& fetched,
                 Backend& backend) {
  const auto found = fetched.find(name);
  if (backend.memory() != nullptr && found != fetched.end()) return stored.moved_to(backend.memory());
  if (found == fetched.end()) return widened_view(stored).moved_to(backend.memory());
  const bool stays_on_disk = found->second == 0;
  return widened_view(stays_on_disk ? stored : stored.moved_to(nullptr));
}

}  // namespace

StageCopy::StageCopy(const Recipe& recipe, size_t number) : backend_(recipe.backend) {
  const Plan& plan = recipe.plan;
  for (const StageProgram& program : plan.stages) {
    StageOptions options = stage_options(program, copies_of(plan), plan.optimizers);
    if (backend_.memory() != nullptr) options = on_gpu(std::move(options), program.narrow_weights);
    options.seed = plan.seed;
    options.progress = recipe.progress;
    options.secret = recipe.secret;
    Stage& compiled = parts_
                          .emplace(program.index, Part{{backend_, options},
                                                       DriftCorrector(plan.correction),
                                                       GradientNoise(plan.gradient_noise)})
                          .first->second.stage;
    for (int index = 0; index < std::ssize(program.graphs); ++index) {
      // An empty graph holds the place, so that orders can name graphs by the same numbers everywhere.
      compiled.add_graph(needs_graph(plan, number, index) ? program.graphs[index] : Graph{});
      recipe.progress("compiling");
    }
  }
}

void StageCopy::load(const Recipe& recipe, const TensorMap& weights) {
  // Stages that read the same weight share it.
  TensorMap unchanging;
  for (const StageProgram& program : recipe.plan.stages) {
    Stage& own = stage(program.index);
    const std::map<std::string, size_t> fetched = fetched_weights(program);
    std::set<std::string> names;
    for (const Graph& graph : program.graphs) names.merge(state_names(graph));
    for (const std::string& name : names) {
      recipe.progress("loading");
      if (!own.updated_names().contains(name)) {
        if (!unchanging.contains(name))
          unchanging[name] = held_form(weights.at(name), name, fetched, backend_);
        own.restore(name, unchanging.at(name));
        continue;
      }
      // Training changes these in place, and the replica cache may keep the given ones.
      own.restore(name, weights.at(name).clone());
      for (const std::string& slot : recipe.plan.optimizers.of(name).state_names(name)) {
        // An optimizer has no state before its first update.
        if (weights.contains(slot)) own.restore(slot, weights.at(slot).clone());
      }
    }
  }
}

void StageCopy::load_from(const Plan& plan, const StageCopy& first) {
  const Copies copies = copies_of(plan);
  for (auto& [index, part] : parts_) {
    const Stage& original = first.stage(index);
    const TensorMap changing = original.changing_state();
    for (const auto& [name, value] : original.state()) {
      bool differs_by_copy = changing.contains(name) && copies.own_optimizers;
      if (original.updated_names().contains(name)) {
        // Versions share their statistics, which no backward pass reads.
        const bool is_shared_statistic = plan.versions() > 1 && !original.trains(name);
        differs_by_copy = copies.own_weights && !is_shared_statistic;
      }
      part.stage.restore(name, differs_by_copy ? value.clone() : value);
    }
  }
}

std::vector<int> StageCopy::stage_indices() const {
  std::vector<int> indices;
  for (const auto& entry : parts_) indices.push_back(entry.first);
  return indices;
}

void StageCopy::take_changes(int index, int graph) {
  Part& part = parts_.at(index);
  part.changes = part.stage.changes(graph);
  part.noise.add_to(part.stage, part.changes);
  part.corrector.correct(part.stage, part.changes);
}

void StageCopy::restore(const RestoreJob& job) {
  for (const auto& [index, of_stage] : job.tensors) {
    Part& part = parts_.at(index);
    for (const auto& [name, value] : of_stage) {
      const StateKey key = StateKey::parse(name);
      if (key.kind == StateKey::Kind::correction && part.stage.trains(key.name)) {
        part.corrector.set_term(key.name, value);
      } else {
        part.stage.overwrite(name, value);
      }
    }
  }
  for (auto& [index, part] : parts_) {
    for (const std::string& name : job.cleared) {
      // An optimizer has no state before its first update, which is the same as having zeros.
      const auto held = part.stage.state().find(name);
      if (held != part.stage.state().end()) part.stage.overwrite(name, Tensor::zeros(held->second.type()));
      if (const StateKey key = StateKey::parse(name); key.kind == StateKey::Kind::correction)
        part.corrector.clear_term(key.name);
    }
    part.corrector.begin_turn(part.stage);
  }
}

void StageCopy::update(const UpdateJob& job) {
  for (const int index : job.stages) {
    Part& part = parts_.at(index);
    if (!job.updates.empty()) part.stage.update(part.changes, job.updates);
    part.changes.clear();
  }
}

// This copy's own weights have served its step, so the newest take their place and are updated here.
void StageCopy::catch_up_with(const StageCopy& latest) {
  for (auto& [index, part] : parts_) {
    for (const auto& [name, value] : latest.stage(index).state()) {
      const auto own = part.stage.state().find(name);
      const bool is_shared = own != part.stage.state().end() && own->second.data() == value.data() &&
                             own->second.memory() == value.memory();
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

std::vector<TensorValue> StageCopy::upload(const Order& order, const Packing& exchange,
                                           const std::set<int>& left_out, const Spool& spool) {
  const Names& names = std::get<UploadState>(order.work).names;
  const std::set<std::string> wanted(names.begin(), names.end());
  std::vector<TensorValue> uploads;
  for (auto& [index, part] : parts_) {
    if (left_out.contains(index)) continue;
    const auto add = [&, stage_index = index](const std::string& name, const Tensor& value) {
      uploads.push_back({.sequence = order.sequence,
                         .stage = stage_index,
                         .name = name,
                         .value = spool.copy(value),
                         .is_state = true});
    };
    for (const auto& [name, change] : part.changes) {
      const std::string key = StateKey{name, StateKey::Kind::change}.text();
      if (!wanted.contains(key)) continue;
      // A statistic's next value is never compressed.
      const bool is_packed = part.stage.trains(name) && !exchange.is_lossless();
      add(key, is_packed ? pack_gradient(index, name, exchange) : change);
    }
    for (const auto& [name, value] : part.stage.state()) {
      if (wanted.contains(name)) add(name, value);
    }
  }
  return uploads;
}

// A sparse form sends only the largest values. The rest stays as a residual, and is added to the next
// gradient (error feedback), so that nothing is lost for good.
Tensor StageCopy::pack_gradient(int index, const std::string& name, const Packing& packing) {
  Stage& stage = parts_.at(index).stage;
  const Tensor& gradient = changes(index).at(name);
  if (!packing.is_sparse()) return backend_.pack(gradient, packing);
  // A step that will be skipped must not spoil the residual.
  if (!std::isfinite(backend_.digests({gradient.moved_to(backend_.memory())})[0].squared_norm))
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

TensorMap StageCopy::changing_state() const {
  TensorMap state;
  for (const auto& entry : parts_) state.merge(entry.second.stage.changing_state());
  return state;
}

}  // namespace baton
