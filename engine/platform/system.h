// What Baton asks of the operating system beyond POSIX. Calls that only Linux has stay behind this header.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>

namespace baton {

/// The process's highest resident set size so far (VmHWM).
std::int64_t peak_rss_bytes();
/// The machine's physical memory.
std::int64_t physical_memory_bytes();
/// The cores that this process may run on.
int available_cores();
/// The processor's model, or else its architecture.
std::string processor_name();
std::filesystem::path own_executable();
/// Asks the system to kill this process when its parent dies. Safe between fork and exec.
void die_with_parent();
/// A hint that saves address translations on a large mapping.
void prefer_large_pages(void* memory, std::size_t bytes);
/// Milliseconds on a clock that never steps.
double monotonic_ms();
/// The text for the current `errno`.
std::string errno_text();

}  // namespace baton
