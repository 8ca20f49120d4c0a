#include "baton/agent/worker/own_states.h"

#include <algorithm>

#include "baton/engine/base/checksum.h"
#include "baton/engine/formats/file.h"
#include "baton/engine/formats/safetensors.h"

namespace baton {
namespace {

constexpr const char* kTurnVersion = "1";

}  // namespace

std::filesystem::path OwnStates::file_of(int64_t number) const {
  return folder_ / fmt::format("{:016x}.safetensors", static_cast<uint64_t>(number));
}

int64_t OwnStates::number_of(const std::string& turn, const TensorMap& state) const {
  Checksum sum;
  for (const auto& [name, value] : state) sum.add(name).add(value);
  return static_cast<int64_t>(SecretStream(secret_.derive(turn + sum.text())).word());
}

int64_t OwnStates::keep(const Order& order, const TensorMap& state) {
  const std::string turn = fmt::format("step {} of copy {}", order.step, order.copy);
  const int64_t number = number_of(turn, state);
  make_folder(folder_);
  std::filesystem::permissions(folder_, std::filesystem::perms::owner_all);
  write_safetensors(file_of(number),
                    {.tensors = state, .metadata = {{"baton_turn", kTurnVersion}, {"turn", turn}}});
  std::map<int64_t, Written>& files = written_[order.copy];
  if (held_.contains(order.copy) && files.contains(held_[order.copy]))
    files[held_[order.copy]].has_counted = true;
  files.try_emplace(number, Written{order.step});
  held_[order.copy] = number;
  prune(files, order.retained_step);
  return number;
}

// The oldest checkpoint names the last state before it that has counted, or a later one.
void OwnStates::prune(std::map<int64_t, Written>& files, int64_t retained_step) const {
  int64_t needed_step = 0;
  for (const auto& [number, file] : files) {
    if (file.has_counted && file.step <= retained_step) needed_step = std::max(needed_step, file.step);
  }
  std::erase_if(files, [&](const auto& entry) {
    std::error_code ignored;
    return entry.second.step < needed_step && std::filesystem::remove(file_of(entry.first), ignored);
  });
}

TensorMap OwnStates::read(int64_t number) const {
  const std::filesystem::path file = file_of(number);
  Safetensors stored = std::filesystem::exists(file) ? open_safetensors(file) : Safetensors{};
  if (stored.metadata["baton_turn"] != kTurnVersion ||
      number_of(stored.metadata["turn"], stored.tensors) != number)
    throw error(Code::data,
                "its optimizer's state has stayed on this device, but {} is missing or has changed",
                file.string());
  return std::move(stored.tensors);
}

void OwnStates::resolve(RestoreJob& job) {
  for (std::string& name : job.cleared) {
    if (const StateKey key = StateKey::parse(name); key.kind == StateKey::Kind::kept) name = key.name;
  }
  if (!job.cleared.empty()) held_.erase(job.copy);
  std::map<int64_t, TensorMap> files;
  for (auto& [stage, tensors] : job.tensors) {
    for (const std::string& name : keys_of(tensors)) {
      const StateKey key = StateKey::parse(name);
      if (key.kind != StateKey::Kind::kept) continue;
      const int64_t number = tensors.extract(name).mapped().moved_to(nullptr).values<int64_t>()[0];
      if (!files.contains(number)) files[number] = read(number);
      tensors[key.name] = files[number].at(key.name);
      held_[job.copy] = number;
    }
  }
}

}  // namespace baton
