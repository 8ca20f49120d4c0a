// The kernels of MatMul that read a weight in its stored type, and never hold it whole as floats.
#pragma once

#include "baton/engine/backends/cpu/kernels.h"

namespace baton::cpu {

/// For a node with the attribute kInteger, or kRowByRow.
Kernel integer_product(const Product& product, Machine machine);
Kernel row_product(const Product& product, bool is_integer, Machine machine);

}  // namespace baton::cpu
