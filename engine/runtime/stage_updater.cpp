#include "baton/engine/runtime/stage_updater.h"

#include <cmath>

#include "baton/engine/base/reference.h"

namespace baton {
namespace {

/// As the back end addresses them, which the host may not be able to.
std::span<float> floats_of(const Tensor& tensor) {
  BATON_CHECK(tensor.dtype() == DType::f32);
  return {reinterpret_cast<float*>(tensor.data()), static_cast<size_t>(tensor.elements())};
}

}  // namespace

void StageUpdater::begin_step() {
  applied_norms_.clear();
  has_updated_ = false;
}

Tensor StageUpdater::readable(const Tensor& gradient) const {
  return backend_.memory() == nullptr ? gradient : gradient.moved_to(backend_.memory());
}

SquaredNorms StageUpdater::gradient_norms(const TensorMap& changes) {
  Names names;
  std::vector<Tensor> gradients;
  for (const auto& [name, change] : changes) {
    if (!trained_.contains(name)) continue;
    names.push_back(name);
    gradients.push_back(readable(change));
  }
  const std::vector<Digest> digests = backend_.digests(gradients);
  SquaredNorms norms = applied_norms_;
  for (size_t i = 0; i < names.size(); ++i) {
    norms[names[i]] = digests[i].squared_norm;
    checksums_[names[i]] = digests[i].checksum;
  }
  return norms;
}

StageUpdater::Parameter StageUpdater::parameter_of(TensorMap& state, const std::string& name) const {
  const Tensor& weights = state.at(name);
  Parameter parameter{.optimizer = &optimizers_.of(name), .buffers = {.weights = floats_of(weights)}};
  const Names kept = parameter.optimizer->state_names(name);
  for (size_t i = 0; i + 1 < kept.size(); ++i) {
    if (!state.contains(kept[i])) state[kept[i]] = Tensor::zeros(weights.type()).moved_to(backend_.memory());
    const Tensor& slot = state.at(kept[i]);
    if (slot.type() != weights.type())
      throw error(Code::shape, "'{}' must be {}, but is {}", kept[i], to_string(weights.type()),
                  to_string(slot.type()));
    parameter.buffers.slots.at(i) = floats_of(slot);
  }
  // Counted for each parameter, so that all state is keyed by a tensor's name and can move with it.
  Tensor& count = state[kept.back()];
  if (!count.defined()) count = Tensor::integers({}, {0});
  parameter.count = count.values<int64_t>().data();
  return parameter;
}

void StageUpdater::apply(TensorMap& state, const std::string& name, const Tensor& gradient,
                         const GroupUpdate& step, std::vector<ParameterUpdate>& pending) {
  const Parameter parameter = parameter_of(state, name);
  const UpdateRule rule{*parameter.optimizer, step.rate, step.gradient_scale, ++*parameter.count};
  UpdateBuffers whole = parameter.buffers;
  if (!is_reference(gradient)) {
    whole.gradient = floats_of(gradient);
    return pending.push_back({rule, whole});
  }
  // Each value is updated by itself, so a block at a time gives the same bits.
  size_t first = 0;
  for_each_block(gradient, [&](std::span<const std::byte> block) {
    const std::span values(reinterpret_cast<const float*>(block.data()), block.size() / sizeof(float));
    const auto part = [&](std::span<float> all) {
      return all.empty() ? all : all.subspan(first, values.size());
    };
    const ParameterUpdate update{rule,
                                 {part(whole.weights), values, {part(whole.slots[0]), part(whole.slots[1])}}};
    backend_.update({&update, 1});
    first += values.size();
  });
}

void StageUpdater::update_one(TensorMap& state, const std::string& name, const Tensor& gradient,
                              const std::vector<double>& rates) {
  const Digest digest = backend_.digests({gradient})[0];
  applied_norms_[name] = digest.squared_norm;
  checksums_[name] = digest.checksum;
  if (!std::isfinite(digest.squared_norm)) return;
  std::vector<ParameterUpdate> pending;
  apply(state, name, gradient, {.rate = rates.at(optimizers_.index_of(name))}, pending);
  backend_.update(pending);
  has_updated_ = true;
}

void StageUpdater::update(TensorMap& state, const TensorMap& changes,
                          const std::vector<GroupUpdate>& updates) {
  std::vector<ParameterUpdate> pending;
  std::vector<Tensor> gradients;  // any copies must outlive the pass
  for (const auto& [name, change] : changes) {
    BATON_CHECK(change.type() == state.at(name).type());
    if (trained_.contains(name)) {
      apply(state, name, gradients.emplace_back(readable(change)), updates.at(optimizers_.index_of(name)),
            pending);
    } else {
      state.at(name).assign(change);
    }
  }
  backend_.update(pending);
}

void StageUpdater::list_changes(int graph, TensorMap& state, const TensorMap& changes) {
  ChangeList list;
  for (const auto& [name, change] : changes) {
    if (!trained_.contains(name)) {
      list.statistics.push_back({.weights = floats_of(state.at(name)), .gradient = floats_of(change)});
      continue;
    }
    Parameter parameter = parameter_of(state, name);
    parameter.buffers.gradient = floats_of(change);
    list.names.push_back(name);
    list.parameters.push_back({{.optimizer = *parameter.optimizer}, parameter.buffers});
    list.groups.push_back(optimizers_.index_of(name));
    list.models.push_back(static_cast<int>(optimizers_.model_of(name)));
    list.counts.push_back(parameter.count);
  }
  lists_[graph] = std::move(list);
}

SquaredNorms StageUpdater::decide_update(int graph, TensorMap& state, const std::vector<double>& rates,
                                         double clip_norm) {
  ChangeList& list = lists_.at(graph);
  for (size_t index = 0; index < list.names.size(); ++index) {
    list.parameters[index].rule.rate = rates.at(list.groups[index]);
    list.parameters[index].rule.count = *list.counts[index] + 1;
  }
  const std::vector<Digest> digests =
      backend_.decide_update({list.parameters, list.models, list.statistics, clip_norm});
  SquaredNorms norms;
  for (size_t index = 0; index < digests.size(); ++index) {
    norms.emplace_hint(norms.end(), list.names[index], digests[index].squared_norm);
    checksums_[list.names[index]] = digests[index].checksum;
  }
  has_updated_ = std::isfinite(total_norm(norms));
  if (has_updated_) {
    for (int64_t* count : list.counts) ++*count;
    return norms;
  }
  // An optimizer has no state before its first update.
  for (size_t index = 0; index < list.names.size(); ++index) {
    if (*list.counts[index] > 0) continue;
    for (const std::string& kept : optimizers_.of(list.names[index]).state_names(list.names[index]))
      state.erase(kept);
  }
  forget_lists();
  return norms;
}

}  // namespace baton
