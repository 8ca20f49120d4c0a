#include "baton/agent/worker/backends.h"

#include "baton/agent/worker/tell.h"

namespace baton {

std::unique_ptr<Backend> Backends::make(const std::string& asked, int threads) {
  if (owners_choice_ != "auto" && asked != "auto" &&
      current_backend_name(owners_choice_) != current_backend_name(asked)) {
    throw error(Code::placement, "the experiment asks for back end '{}', but the agent was started with '{}'",
                asked, owners_choice_);
  }
  const std::string name = owners_choice_ == "auto" ? asked : owners_choice_;
  needs_gpu_ = name.starts_with("cuda");
  if (needs_gpu_) return checked_gpu(name, false);
  try {
    if (name == "auto" && !has_passed_gpu_over_) return checked_gpu("cuda", true);
  } catch (const Error& failure) {
    has_passed_gpu_over_ = true;
    tell(fmt::format("computing on the CPU, because {}", failure.what()));
  }
  return make_backend(name, threads);
}

std::unique_ptr<Backend> Backends::checked_gpu(const std::string& name, bool needs_all) {
  if (gpu_failure_) throw error(Code::lost, "its GPU is given up: {}", *gpu_failure_);
  std::unique_ptr<Backend> backend = make_backend(name, 1, gpu_);
  const bool is_new = !checks_.contains(name);
  if (is_new) checks_[name] = check_backend(*backend, *make_backend("eigen", 1));
  const BackendCheck& check = checks_.at(name);
  if (!check.fatal.empty()) throw error(Code::unsupported, "its GPU fails its check: {}", check.fatal);
  for (const auto& [primitive, why] : check.failures) {
    if (needs_all) throw error(Code::unsupported, "its GPU fails its check of {}: {}", primitive, why);
    if (is_new) tell(fmt::format("not offering {}, which fails its check on the GPU: {}", primitive, why));
    backend->withhold(primitive);
  }
  for (const auto& [path, why] : check.wrong_paths) {
    if (is_new) tell(fmt::format("doing without {} on the GPU, which is slower: {}", path, why));
    backend->withhold(path);
  }
  // These would be about the check's own cases.
  backend->take_notices();
  return backend;
}

}  // namespace baton
