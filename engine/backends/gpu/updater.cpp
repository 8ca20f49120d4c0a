#include "baton/engine/backends/gpu/updater.h"

#include <cstring>

namespace baton::gpu {
namespace {

template <typename T>
Tensor uploaded(Queue& queue, const std::vector<T>& values) {
  const std::span<const std::byte> bytes = std::as_bytes(std::span(values));
  Tensor there = Tensor::in(&queue, {DType::u8, {std::ssize(bytes)}});
  there.write(0, bytes);
  return there;
}

/// The parts of a large tensor are longer, because one team adds up all their sums.
ListedTensor listed_for_norm(const void* gradient, int64_t count, int group) {
  constexpr int64_t kMostParts = 2048;
  return {.buffers = {.gradient = static_cast<const float*>(gradient)},
          .count = count,
          .part_length =
              kUpdatePartLength * std::max<int64_t>(1, ceil_div(count, kUpdatePartLength * kMostParts)),
          .group = group};
}

bool is_same(const UpdateRule& a, const UpdateRule& b) {
  return a.optimizer == b.optimizer && a.rate == b.rate && a.gradient_scale == b.gradient_scale &&
         a.count == b.count;
}

}  // namespace

AnyStep::AnyStep(const UpdateRule& rule) : momentum(rule), adam(rule) {
  if (rule.optimizer.momentum != 0) kind = Kind::momentum;
  if (rule.optimizer.kind != Optimizer::Kind::sgd) kind = Kind::adam;
}

// Tensors that pass through the pool of blocks come at ever new addresses.
void Updater::bound_listings() {
  constexpr size_t kMostListings = 4096;
  if (listings_.size() > kMostListings) listings_.clear();
}

Updater::Listing& Updater::listing_of(std::vector<ListedTensor> tensors, const std::string& purpose) {
  static_assert(std::has_unique_object_representations_v<ListedTensor>);
  Listing& listing = listings_[purpose + std::string(reinterpret_cast<const char*>(tensors.data()),
                                                     tensors.size() * sizeof(ListedTensor))];
  if (listing.kernel != nullptr) return listing;
  std::vector<int> owners;
  for (ListedTensor& tensor : tensors) {
    tensor.buffers = kernels_.reached(tensor.buffers);
    tensor.first_part = static_cast<int>(owners.size());
    // Even an empty tensor needs a team, to write its norm.
    tensor.parts = static_cast<int>(std::max<int64_t>(1, ceil_div(tensor.count, tensor.part_length)));
    owners.insert(owners.end(), tensor.parts, static_cast<int>(&tensor - tensors.data()));
  }
  listing.buffers = {uploaded(queue_, tensors), uploaded(queue_, owners)};
  listing.list = {.tensors = listing.buffers[0].data(),
                  .owners = listing.buffers[1].data(),
                  .count = static_cast<int>(tensors.size()),
                  .parts = static_cast<int>(owners.size())};
  return listing;
}

Updater::Listing& Updater::norms_of(std::vector<ListedTensor> tensors, int groups, double clip_norm) {
  Listing& listing = listing_of(std::move(tensors), fmt::format("norms {} {};", groups, clip_norm));
  if (listing.kernel == nullptr) {
    const TensorList& list = listing.list;
    listing.squared_norms = Tensor::in(&queue_, {DType::i64, {list.count}});
    listing.scales = uploaded(queue_, std::vector<float>(groups, 1));
    const NormBuffers buffers{
        .partial_sums = listing.buffers.emplace_back(Tensor::in(&queue_, {DType::f32, {list.parts}})).data(),
        .tickets =
            listing.buffers.emplace_back(uploaded(queue_, std::vector<unsigned>(list.count + 1))).data(),
        .squared_norms = listing.squared_norms.data(),
        .scales = listing.scales.data(),
        .groups = groups,
        .clip_norm = clip_norm};
    listing.kernel = queue_.record([&] { kernels_.take_norms(queue_, list, buffers); });
  }
  queue_.replay(listing.kernel);
  return listing;
}

std::shared_ptr<const Sequence> Updater::steps_of(const DeviceUpdate& update, const std::byte* scales) {
  std::vector<AnyStep> steps;
  std::vector<ListedTensor> tensors;
  for (size_t index = 0; index < update.parameters.size(); ++index) {
    const auto& [rule, buffers] = update.parameters[index];
    if (index == 0 || !is_same(rule, update.parameters[index - 1].rule)) steps.emplace_back(rule);
    tensors.push_back({.buffers = {buffers.weights.data(), buffers.gradient.data(), buffers.slots[0].data(),
                                   buffers.slots[1].data()},
                       .count = std::ssize(buffers.weights),
                       .part_length = kUpdatePartLength,
                       .step = static_cast<int>(steps.size()) - 1,
                       .group = scales == nullptr ? 0 : update.groups[index]});
  }
  for (const UpdateBuffers& statistic : update.statistics) {
    tensors.push_back({.buffers = {statistic.weights.data(), statistic.gradient.data()},
                       .count = std::ssize(statistic.weights),
                       .part_length = kUpdatePartLength,
                       .step = kNoStep});
  }
  const std::span<const std::byte> rules = std::as_bytes(std::span(steps));
  Listing& listing =
      listing_of(std::move(tensors), fmt::format("steps {};", static_cast<const void*>(scales)));
  if (listing.kernel == nullptr) {
    listing.steps = Tensor::in(&queue_, {DType::u8, {std::ssize(rules)}});
    listing.kernel =
        queue_.record([&] { kernels_.take_steps(queue_, listing.list, listing.steps.data(), scales); });
  }
  listing.steps.write(0, rules);
  return listing.kernel;
}

Tensor Updater::take_norms(const std::vector<Tensor>& gradients) {
  bound_listings();
  std::vector<ListedTensor> tensors;
  for (const Tensor& gradient : gradients)
    tensors.push_back(listed_for_norm(gradient.data(), gradient.elements(), 0));
  return queue_.fetch(norms_of(std::move(tensors), 0, 0).squared_norms);
}

void Updater::update(std::span<const ParameterUpdate> updates) {
  bound_listings();
  if (!updates.empty()) queue_.replay(steps_of({.parameters = updates}, nullptr));
}

// The update goes behind the last copy, so the host has its norms without waiting for it.
Tensor Updater::decide_update(const DeviceUpdate& update) {
  bound_listings();
  std::vector<ListedTensor> tensors;
  int groups = 1;
  for (size_t index = 0; index < update.parameters.size(); ++index) {
    const std::span<const float> gradient = update.parameters[index].buffers.gradient;
    tensors.push_back(listed_for_norm(gradient.data(), std::ssize(gradient), update.groups[index]));
    groups = std::max(groups, update.groups[index] + 1);
  }
  const Listing& norms = norms_of(std::move(tensors), groups, update.clip_norm);
  const std::shared_ptr<const Sequence> steps = steps_of(update, norms.scales.data());
  Tensor squared_norms = queue_.fetch(norms.squared_norms);
  queue_.replay(steps);
  return squared_norms;
}

}  // namespace baton::gpu
