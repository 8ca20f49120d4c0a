#include "boundary.h"

#include <array>
#include <cstdio>

namespace baton::capi {
namespace {

static_assert(static_cast<int>(Code::internal) + 1 == BATON_ERROR_INTERNAL);

/// Fixed, so that a lack of memory can be reported too.
thread_local std::array<char, 4096> last_error{};

baton_status failed(Code code, const char* message) {
  std::snprintf(last_error.data(), last_error.size(), "%s", message);
  return static_cast<baton_status>(static_cast<int>(code) + 1);
}

}  // namespace

baton_status guarded(const std::function<void()>& call) noexcept {
  try {
    try {
      call();
      return BATON_OK;
    } catch (const Error& failure) {
      return failed(failure.code(), failure.render().c_str());
    }
  } catch (const std::bad_alloc&) {
    return failed(Code::limit, "error[limit]: out of memory");
  } catch (const std::exception& failure) {
    return failed(Code::internal, failure.what());
  }
}

}  // namespace baton::capi

const char* baton_version() { return BATON_VERSION; }
const char* baton_last_error() { return baton::capi::last_error.data(); }
