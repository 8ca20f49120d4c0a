#include "baton/orchestrator/checkpoints/client_files.h"

#include <algorithm>

#include "baton/protocol/messages/state_key.h"

namespace baton {
namespace {

/// With its entry in the file's header.
size_t stored_bytes(const Tensor& tensor) { return tensor.type().bytes() + 100; }

}  // namespace

ClientFiles::Division ClientFiles::divide(const Checkpoint& checkpoint, size_t least_bytes) const {
  constexpr size_t kFewTensors = 512;
  Division division{.common = {checkpoint.step}, .changed = {checkpoint.step}};
  TensorMap& own = division.changed.state;
  size_t own_bytes = 0;
  for (const auto& entry : checkpoint.state) {
    const bool is_common = StateKey::parse(entry.first).client.empty();
    TensorMap& part = is_common ? division.common.state : own;
    part.insert(part.end(), entry);
    if (!is_common) own_bytes += entry.second.type().bytes();
  }
  if (own_bytes < least_bytes && own.size() < kFewTensors) {
    division.common.state.merge(own);
    return division;
  }

  ClientFiles& carried = division.carried;
  std::map<int64_t, size_t> live_bytes;
  for (const auto& [name, place] : places_) {
    const auto now = own.find(name);
    // A new phase has dropped the state, which a carried file would bring back.
    if (now == own.end())
      return {.common = std::move(division.common), .changed = std::move(division.changed)};
    if (now->second.data() != place.value.data() || now->second.memory() != place.value.memory()) continue;
    carried.places_.emplace_hint(carried.places_.end(), name, place);
    live_bytes[place.step] += stored_bytes(place.value);
  }
  // What is left of a file that is more than half outdated is written again, so the files never take more
  // than twice the room of the state.
  for (const auto& [step, bytes] : live_bytes) {
    if (step < checkpoint.step && 2 * bytes >= files_.at(step).bytes) carried.files_[step] = files_.at(step);
  }
  std::erase_if(carried.places_, [&](const auto& entry) { return !carried.has(entry.second.step); });
  std::erase_if(own, [&](const auto& entry) { return carried.places_.contains(entry.first); });
  return division;
}

void ClientFiles::add(const Checkpoint& file, int64_t checksum) {
  File& added = files_[file.step] = {.checksum = checksum};
  for (const auto& [name, value] : file.state) {
    places_[name] = {.value = value, .step = file.step};
    added.bytes += stored_bytes(value);
  }
}

Tensor ClientFiles::list() const {
  Ints rows;
  for (const auto& [step, file] : files_) rows.insert(rows.end(), {step, file.checksum});
  return rows.empty() ? Tensor() : Tensor::integers({std::ssize(files_), 2}, rows);
}

}  // namespace baton
