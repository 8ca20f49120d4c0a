// A matrix product spread over the pool, in tiles that its shape alone decides.
#pragma once

#include "baton/engine/backends/cpu/kernels.h"

namespace baton::cpu {

Kernel product_kernel(const Product& product, Machine machine);
/// One of its ways, for a single product with no side of 0.
Kernel packed_product(const Product& product, Machine machine);

}  // namespace baton::cpu
