// All that the text of a generated kernel may use. One of on_cuda.h and on_host.h comes before it.
#pragma once

#include "baton/engine/backends/gpu/code/attention.h"
#include "baton/engine/backends/gpu/code/tiled_product.h"
