// What Baton asks of the operating system beyond POSIX. Calls that only Linux has stay behind this header,
// and web/system.cpp is its source for browsers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>

namespace baton {

#ifdef __EMSCRIPTEN__
/// Whether a thread can be started whenever it is of use. In a browser only the kernels' pool has any.
inline constexpr bool kHasHelperThreads = false;
#else
inline constexpr bool kHasHelperThreads = true;
#endif

/// Long work calls this often. Where the agent has only one thread, it sends the heartbeats that are due.
void share_thread();

/// The process's highest resident set size so far (VmHWM).
std::int64_t peak_rss_bytes();
std::int64_t rss_bytes();
/// The machine's physical memory.
std::int64_t physical_memory_bytes();
/// That, or the limit of the process's control group if that is less.
std::int64_t allowed_memory_bytes();
/// What could be taken now without swapping, within the limit of the process's control group.
std::int64_t available_memory_bytes();
/// Gives the system back what the allocator holds unused.
void return_free_memory();
/// From now on the allocator keeps no large block for later. That costs page faults, and bounds the resident
/// size.
void return_large_blocks_at_once();
/// Gives the system back the whole pages within this memory, which the caller will not read again.
void discard_pages(void* memory, std::size_t bytes);
/// The cores that this process may run on, or as many as its control group gives it time for.
int available_cores();
/// The processor's model, or else its architecture.
std::string processor_name();
/// Whether the system supports Intel's AMX, and asks it to let this process use that.
bool has_matrix_tiles();
bool request_matrix_tiles();
std::filesystem::path own_executable();
/// Where the user's programs keep what they can make again. Empty if there is no such place.
std::filesystem::path user_cache_folder();
/// Asks the system to kill this process when its parent dies. Safe between fork and exec.
void die_with_parent();
/// A hint that saves address translations on a large mapping.
void prefer_large_pages(void* memory, std::size_t bytes);
/// Milliseconds on a clock that never steps.
double monotonic_ms();
/// The processor time that the calling thread has used.
double thread_cpu_ms();
/// That of the calling thread, and of the process's threads whose names begin with `prefix`.
double threads_cpu_ms(std::string_view prefix);
/// The text for the current `errno`.
std::string errno_text();

}  // namespace baton
