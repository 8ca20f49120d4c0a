#include "baton/engine/backends/cpu/simd.h"

#include <cstdlib>
#include <string_view>

namespace baton::cpu {
namespace {

Isa detect_isa() {
#ifdef __x86_64__
  const char* variable = std::getenv("BATON_MAX_ISA");
  const std::string_view limit = variable == nullptr ? "" : variable;
  if (limit == "baseline" || !__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
    return Isa::baseline;
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  return avx512 && limit != "avx2" ? Isa::avx512 : Isa::avx2;
#else
  return Isa::baseline;
#endif
}

}  // namespace

Isa isa() {
  static const Isa detected = detect_isa();
  return detected;
}

}  // namespace baton::cpu
