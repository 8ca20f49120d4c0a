#include "baton/engine/backends/cpu/isa.h"

#include <algorithm>
#include <cstdlib>

#ifdef BATON_X86
#include <cpuinfo.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

#include "baton/engine/base/error.h"
#include "baton/engine/base/spelling.h"
#include "baton/engine/platform/system.h"

namespace baton::cpu {
namespace {

Isa detect_isa() {
#ifdef BATON_X86
  // It reads the instruction sets before the topology, so they are right even where a sandbox hides that.
  cpuinfo_initialize();
  if (!cpuinfo_has_x86_avx2() || !cpuinfo_has_x86_fma3() || !cpuinfo_has_x86_f16c()) return Isa::baseline;
  if (!cpuinfo_has_x86_avx512f() || !cpuinfo_has_x86_avx512bw() || !cpuinfo_has_x86_avx512dq() ||
      !cpuinfo_has_x86_avx512vl())
    return Isa::avx2;
  if (!cpuinfo_has_x86_avx512bf16()) return Isa::avx512;
  // Debian's cpuinfo does not know AMX yet, and the system has to allow it anyway.
  return has_matrix_tiles() ? Isa::amx : Isa::avx512_bf16;
#else
  return Isa::baseline;
#endif
}

Isa allowed_isa() {
  const Names names = {"baseline", "avx2", "avx512", "avx512_bf16", "amx"};
  const char* limit = std::getenv("BATON_MAX_ISA");
  if (limit == nullptr || *limit == 0) return Isa::amx;
  const auto found = std::ranges::find(names, limit);
  if (found == names.end())
    throw error(Code::usage, "BATON_MAX_ISA is '{}', but must be one of {}", limit, quoted_list(names));
  return static_cast<Isa>(found - names.begin());
}

}  // namespace

Isa isa() {
  static const Isa detected = std::min(detect_isa(), allowed_isa());
  return detected;
}

bool has_byte_dots([[maybe_unused]] Isa widest) {
#ifdef BATON_X86
  return widest >= Isa::avx512 && cpuinfo_has_x86_avx512vnni();
#elif defined(__aarch64__)
  return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#else
  return false;
#endif
}

std::string_view name_of(Isa isa) {
#ifdef __aarch64__
  constexpr std::string_view kBaseline = "NEON";
#elif defined(__wasm__)
  constexpr std::string_view kBaseline = "WebAssembly";
#else
  constexpr std::string_view kBaseline = "baseline";
#endif
  constexpr std::array<std::string_view, 5> kNames = {kBaseline, "AVX2", "AVX-512", "AVX-512 with bf16",
                                                      "AVX-512 and AMX"};
  return kNames.at(static_cast<size_t>(isa));
}

bool has_shared_cache() {
#ifdef BATON_X86
  return cpuinfo_initialize() && cpuinfo_get_l3_caches_count() > 0;
#else
  return false;
#endif
}

std::int64_t own_cache_bytes() {
  constexpr std::int64_t kUsual = 512 << 10;
#ifdef BATON_X86
  static const cpuinfo_cache* const cache = cpuinfo_initialize() ? cpuinfo_get_l2_cache(0) : nullptr;
  if (cache != nullptr) return cache->size;
#endif
  return kUsual;
}

}  // namespace baton::cpu
