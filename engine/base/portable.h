// Marks the functions that are compiled for a GPU too.
#pragma once

#ifdef __CUDACC__
#define BATON_PORTABLE __host__ __device__
#else
#define BATON_PORTABLE
#endif
