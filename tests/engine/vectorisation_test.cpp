// A loop outside cpu::vectorized() still gives the right bits, so no other test notices it. But on x86 each
// of its multiply-adds is then a call to the C library, which makes it some twenty times slower.
#include <dlfcn.h>
#include <cmath>
#include <utility>

#include "baton/engine/backends/cpu/isa.h"
#include "baton/engine/backends/selftest/backend_check.h"
#include "support/checks.h"

namespace {
thread_local std::int64_t library_calls = 0;
}  // namespace

// It takes the place of the library's for the whole program.
extern "C" float fmaf(float x, float y, float z) noexcept {
  static const auto real = reinterpret_cast<float (*)(float, float, float)>(dlsym(RTLD_NEXT, "fmaf"));
  ++library_calls;
  return real(x, y, z);
}

namespace baton::test {
namespace {

TEST(Vectorisation, NoKernelCallsTheLibraryForAMultiplyAdd) {
#ifndef NDEBUG
  GTEST_SKIP() << "without optimisation nothing is inlined";
#endif
  if (cpu::isa() < cpu::Isa::avx2) GTEST_SKIP() << "this processor has no wider loops";
  float (*volatile by_the_library)(float, float, float) = std::fmaf;
  library_calls = 0;
  ASSERT_EQ(by_the_library(2, 3, 4), 10);
  ASSERT_EQ(std::exchange(library_calls, 0), 1) << "the count must be at work";
  ASSERT_FALSE(case_checksums(*make_backend("cpu", 1)).empty());
  EXPECT_EQ(library_calls, 0);
}

}  // namespace
}  // namespace baton::test
