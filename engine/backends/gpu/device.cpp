#include "baton/engine/backends/gpu/device.h"

#include <set>

namespace baton::gpu {

const LibraryPlan* Device::plan(const BlasCall& call) {
  auto found = products_.find(call);
  if (found == products_.end()) found = products_.emplace(call, make_plan(call)).first;
  return found->second ? &*found->second : nullptr;
}

const LibraryPlan* Device::plan(const LibraryConvolution& convolution) {
  auto found = convolutions_.find(convolution);
  if (found == convolutions_.end()) found = convolutions_.emplace(convolution, make_plan(convolution)).first;
  return found->second ? &*found->second : nullptr;
}

void Device::compile(std::vector<Source> sources, const std::function<void()>& still_working) {
  std::set<std::string> seen;
  std::erase_if(sources, [&](const Source& source) {
    return programs_.contains(source.text) || !seen.insert(source.text).second;
  });
  if (sources.empty()) return;
  std::vector<Program> made = make_programs(sources, still_working);
  for (size_t index = 0; index < sources.size(); ++index)
    programs_.emplace(std::move(sources[index].text), std::move(made.at(index)));
}

void Device::forget_plans() {
  products_.clear();
  convolutions_.clear();
  programs_.clear();
}

}  // namespace baton::gpu
