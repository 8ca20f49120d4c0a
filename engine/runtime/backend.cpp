#include "baton/engine/runtime/backend.h"

#include "baton/engine/cpu/cpu_backend.h"

namespace baton {

Names backend_names() {
#ifdef BATON_WITH_ONEDNN
  return {"onednn", "eigen"};
#else
  return {"eigen"};
#endif
}

std::unique_ptr<Backend> make_backend(std::string_view name, int threads) {
  const std::string chosen = name == "auto" ? backend_names()[0] : std::string(name);
  if (chosen == "eigen") return cpu::make_eigen_backend(threads);
#ifdef BATON_WITH_ONEDNN
  if (chosen == "onednn") return cpu::make_onednn_backend(threads);
#endif
  throw error(Code::unsupported, "back end '{}' is not in this build", name)
      .hint(suggest(name, backend_names()));
}

}  // namespace baton
