#include "baton/agent/worker/kept_shares.h"

#include <algorithm>
#include <bit>
#include "baton/agent/worker/device_limits.h"
#include "baton/engine/base/checksum.h"
#include "baton/engine/formats/file.h"
#include "baton/engine/formats/manifest.h"
#include "baton/engine/formats/safetensors.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

constexpr const char* kShareVersion = "1";
constexpr const char* kExtension = ".safetensors";

std::string stem_of(int64_t step) { return fmt::format("step-{:09}", step); }

/// Throws unless the file holds all that the plan says is stored here.
TensorMap read_matching(const fs::path& file, const StartState& start) {
  Safetensors share;
  if (std::error_code ignored; fs::exists(file, ignored)) {
    share = open_safetensors(file);
    if (share.metadata["baton_share"] != kShareVersion)
      throw error(Code::unsupported, "{} has share format version '{}', and this Baton reads version {}",
                  file.string(), share.metadata["baton_share"], kShareVersion);
  }
  for (const std::string& name : start.stored) {
    const auto found = share.tensors.find(name);
    if (found == share.tensors.end() || Checksum().add(found->second).value() != start.checksums.at(name)) {
      throw error(Code::data, "'{}' was kept on its device, but {} is missing or does not hold it as it was",
                  name, file.string());
    }
  }
  return std::move(share.tensors);
}

/// The files that may hold a step's share, the likeliest first.
std::vector<fs::path> files_of(const fs::path& folder, int64_t step) {
  const std::string prefix = stem_of(step) + ".";
  std::vector<fs::path> files;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(folder, ignored)) {
    const std::string name = entry.path().filename();
    if (name.starts_with(prefix) && name.ends_with(kExtension)) files.push_back(entry);
  }
  std::ranges::sort(files, std::greater(),
                    [&](const fs::path& file) { return fs::last_write_time(file, ignored); });
  return files;
}

}  // namespace

void KeptShares::adopt(const Plan& plan, uint64_t run, TensorMap& weights) {
  writer_ = fmt::format("{:016x}", run);
  folder_ = folder_of_run(token_folder_, plan.start.lineage);
  // What has once been kept stays kept, whatever a later plan says.
  kept_names_ = {plan.start.stored.begin(), plan.start.stored.end()};
  for (const StageProgram& stage : plan.stages) {
    if (std::ranges::count(plan.start.keeping_stages, stage.index) > 0)
      kept_names_.merge(state_names(stage.graphs.at(0)));
  }
  for (const std::string& name : Names(kept_names_.begin(), kept_names_.end())) {
    const Names optimizer_state = plan.optimizers.of(name).state_names(name);
    kept_names_.insert(optimizer_state.begin(), optimizer_state.end());
  }
  carried_over_ = read_share(plan.start);
  for (const std::string& name : plan.start.stored) weights[name] = carried_over_.at(name);
}

// Copies of a run may each have a share of the step. The plan's checksums tell which is meant.
TensorMap KeptShares::read_share(const StartState& start) const {
  const fs::path folder = folder_of_run(token_folder_, start.lineage);
  std::optional<Error> first_failure;
  for (const fs::path& file : files_of(folder, start.step)) {
    try {
      return read_matching(file, start);
    } catch (const Error& failure) {
      if (!first_failure) first_failure = failure;
    }
  }
  if (first_failure) throw Error(*first_failure);
  // There is no file, which is a fault only if the plan needs one.
  return read_matching(folder / (stem_of(start.step) + kExtension), start);
}

TensorMap KeptShares::final_weights(const KeptWeights& kept, const std::string& lineage) const {
  StartState start{.step = kept.step, .lineage = lineage};
  for (const auto& [name, checksum] : kept.checksums) start.checksums[kept.prefix + name] = checksum;
  start.stored = keys_of(start.checksums);
  const TensorMap share = start.stored.empty() ? TensorMap{} : read_share(start);
  TensorMap weights;
  for (const std::string& name : keys_of(kept.checksums)) weights[name] = share.at(kept.prefix + name);
  return weights;
}

void KeptShares::take(int64_t step, int64_t retained_step, TensorMap& snapshot) {
  if (kept_names_.empty() && carried_over_.empty()) return;
  TensorMap share = carried_over_;
  for (const std::string& name : kept_names_) {
    const auto taken = snapshot.extract(name);
    if (taken.empty()) continue;
    share[name] = taken.mapped();
    carried_over_.erase(name);
    snapshot[StateKey{name, StateKey::Kind::kept}.text()] =
        Tensor::integers({}, {std::bit_cast<int64_t>(Checksum().add(taken.mapped()).value())});
  }
  write_share(step, share);
  prune(retained_step);
}

void KeptShares::write_share(int64_t step, const TensorMap& tensors) const {
  make_folder(folder_);
  std::error_code ignored;
  fs::permissions(folder_, fs::perms::owner_all, ignored);
  Manifest manifest(folder_);
  std::string name = stem_of(step) + kExtension;
  const bool is_own = manifest.files().contains(name) && manifest.files().at(name) == writer_;
  if (!is_own && fs::exists(folder_ / name, ignored))
    name = fmt::format("{}.{}{}", stem_of(step), writer_, kExtension);
  manifest.announce(name, writer_);
  write_safetensors(folder_ / name, {.tensors = tensors, .metadata = {{"baton_share", kShareVersion}}});
}

void KeptShares::prune(int64_t retained_step) const {
  Manifest manifest(folder_);
  for (const std::string& name : keys_of(manifest.files())) {
    // Steps are padded with zeros, so names sort as their steps do.
    if (manifest.files().at(name) == writer_ && name < stem_of(retained_step)) manifest.remove(name);
  }
}

}  // namespace baton
