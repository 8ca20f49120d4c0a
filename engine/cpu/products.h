// A matrix product spread over the pool, in tiles that its shape alone decides.
#pragma once

#include "baton/engine/cpu/kernels.h"

namespace baton::cpu {

/// Of the call's first two inputs, which hold `batch` matrices each, plus a row of biases if there is a
/// third.
struct Product {
  int64_t batch = 1;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  bool transpose_a = false;
  bool transpose_b = false;
};

Kernel product_kernel(const Product& product, Machine machine);

}  // namespace baton::cpu
