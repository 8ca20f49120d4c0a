#include "baton/agent/kept_shares.h"

#include <algorithm>
#include <bit>
#include "baton/engine/base/checksum.h"
#include "baton/engine/formats/file.h"
#include "baton/engine/formats/safetensors.h"

namespace baton {
namespace {

constexpr const char* kShareVersion = "1";

}  // namespace

std::filesystem::path KeptShares::file_of(int64_t step) const {
  return folder_ / fmt::format("step-{:09}.safetensors", step);
}

void KeptShares::adopt(const Plan& plan, TensorMap& weights) {
  folder_ = first_folder_;
  if (!plan.start.lineage.empty()) folder_ += "-" + Checksum().add(plan.start.lineage).text();
  // What has once been kept stays kept, whatever a later plan says.
  kept_ = {plan.start.stored.begin(), plan.start.stored.end()};
  for (const StageProgram& stage : plan.stages) {
    if (std::ranges::count(plan.start.keeping_stages, stage.index) > 0)
      kept_.merge(state_names(stage.graphs.at(0)));
  }
  for (const std::string& name : Names(kept_.begin(), kept_.end()))
    std::ranges::copy(plan.optimizers.of(name).state_names(name), std::inserter(kept_, kept_.end()));
  others_.clear();
  const std::filesystem::path file = file_of(plan.start.step);
  if (std::error_code ignored; std::filesystem::exists(file, ignored)) {
    Safetensors share = read_safetensors(file);
    if (share.metadata["baton_share"] != kShareVersion)
      throw error(Code::unsupported, "{} has share format version '{}', and this Baton reads version {}",
                  file.string(), share.metadata["baton_share"], kShareVersion);
    others_ = std::move(share.tensors);
  }
  for (const std::string& name : plan.start.stored) {
    const auto found = others_.find(name);
    if (found == others_.end() || Checksum().add(found->second).value() != plan.start.checksums.at(name)) {
      throw error(Code::data, "'{}' was kept on its device, but {} is missing or does not hold it as it was",
                  name, file.string());
    }
    weights[name] = found->second;
  }
}

void KeptShares::take(int64_t step, int64_t retained_step, TensorMap& snapshot) {
  if (kept_.empty() && others_.empty()) return;
  Safetensors share{others_, {{"baton_share", kShareVersion}}};
  for (const std::string& name : kept_) {
    const auto taken = snapshot.extract(name);
    if (taken.empty()) continue;
    share.tensors[name] = taken.mapped();
    others_.erase(name);
    snapshot[StateKey{name, StateKey::Kind::kept}.text()] =
        Tensor::integers({}, {std::bit_cast<int64_t>(Checksum().add(taken.mapped()).value())});
  }
  make_folder(folder_);
  std::error_code ignored;
  std::filesystem::permissions(folder_, std::filesystem::perms::owner_all, ignored);
  write_safetensors(file_of(step), share);
  for (const auto& entry : std::filesystem::directory_iterator(folder_, ignored)) {
    if (entry.path() < file_of(retained_step) && entry.path().filename().string().starts_with("step-"))
      std::filesystem::remove(entry, ignored);
  }
}

}  // namespace baton
