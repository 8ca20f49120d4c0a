// For all other files, this takes the place of the C library's function.
#include "fused_scalars.h"

extern "C" float fmaf(float a, float b, float sum) { return baton_fused_multiply_add(a, b, sum); }
