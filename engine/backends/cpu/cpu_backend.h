// The two CPU back ends. `cpu` has the tuned and fused kernels, and gives the same bits on every processor.
// `eigen` checks them: it multiplies with Eigen, and runs each fused primitive as the plain ones that define
// it.
#pragma once

#include <memory>

#include "baton/engine/backends/cpu/isa.h"
#include "baton/engine/graph/precision.h"
#include "baton/engine/runtime/backend.h"

namespace baton::cpu {

/// Raise it with any change that alters a bit of what `cpu` computes, of initial weights or of prepared data.
/// tests/engine/arithmetic_test.cpp pins those. Version 1 was that of release 0.1, which followed the
/// processor.
inline constexpr int kArithmeticVersion = 4;

/// Products and convolutions use no instructions beyond `widest`.
std::unique_ptr<Backend> make_cpu_backend(int threads, Isa widest = isa());
std::unique_ptr<Backend> make_eigen_backend(int threads);

/// The most operations a second that one core does with the instructions that products use, in registers
/// alone.
double measure_peak(Precision precision);

}  // namespace baton::cpu
