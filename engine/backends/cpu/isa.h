// What this processor can do.
#pragma once

#include <cstdint>
#include <string_view>

#ifdef __x86_64__
#define BATON_X86
#endif

namespace baton::cpu {

/// Each includes those before it.
enum class Isa : std::uint8_t { baseline, avx2, avx512, avx512_bf16, amx };

/// The widest instruction set of this processor. BATON_MAX_ISA in the environment lowers it to one of those.
Isa isa();
std::string_view name_of(Isa isa);
/// Whether the processor has dot products of bytes, within that instruction set.
bool has_byte_dots(Isa widest);

/// The size of the largest cache that a core has to itself. No result may depend on it.
std::int64_t own_cache_bytes();
/// Whether a larger one is known to lie behind that.
bool has_shared_cache();

}  // namespace baton::cpu
