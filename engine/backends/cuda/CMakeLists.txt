# libbaton_cuda.so, which is loaded at run time. It holds the kernels of engine/backends/gpu/plain as nvcc compiles them.
find_package(CUDAToolkit 12 QUIET)
if(CUDAToolkit_FOUND)
  find_path(BATON_CUDNN_INCLUDE cudnn.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
  find_library(BATON_CUDNN_LIBRARY cudnn HINTS "${CUDAToolkit_LIBRARY_DIR}")
endif()
if(NOT BATON_CUDNN_INCLUDE OR NOT BATON_CUDNN_LIBRARY)
  message(STATUS "Building without the CUDA back end: it needs the CUDA toolkit, 12 or later, and cuDNN")
  return()
endif()

# Newer cards compile the code for 9.0 when they first load it.
set(CMAKE_CUDA_ARCHITECTURES "75;80-real;90" CACHE STRING "The GPUs to compile for")
set(CMAKE_CUDA_COMPILER "${CUDAToolkit_NVCC_EXECUTABLE}")
set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
enable_language(CUDA)
# CMake 3.25.1 does not know how to ask nvcc for C++20.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
# The options for the host's compiler mean nothing to nvcc.
get_directory_property(host_options COMPILE_OPTIONS)
set_directory_properties(PROPERTIES COMPILE_OPTIONS "")

set(units)
foreach(name codecs elementwise layout many_tensors normalization pool products reduce table)
  list(APPEND units "${CMAKE_CURRENT_BINARY_DIR}/${name}.cu")
  file(CONFIGURE OUTPUT ${name}.cu CONTENT "#include \"baton/engine/backends/gpu/plain/${name}.cpp\"\n")
endforeach()
add_library(baton_cuda MODULE convolutions.cpp cuda_device.cpp modules.cpp nvrtc.cpp products.cpp ${units})
# nvcc cannot evaluate the checks of format strings, which the build for the host makes anyway.
set(nvcc_options -DFMT_CONSTEVAL= -DFMT_USE_CONSTEXPR=1 --extended-lambda --expt-relaxed-constexpr --fmad=false --ftz=true
  --Werror=cross-execution-space-call --diag-error=20011,20014)
target_compile_options(baton_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${host_options}>" "$<$<COMPILE_LANGUAGE:CUDA>:${nvcc_options}>")
target_compile_definitions(baton_cuda PRIVATE BATON_VERSION="${PROJECT_VERSION}")
target_include_directories(baton_cuda PRIVATE "${PROJECT_BINARY_DIR}/include/engine")
target_include_directories(baton_cuda SYSTEM PRIVATE "${BATON_CUDNN_INCLUDE}" "${BATON_RANDOM123_INCLUDE}")
# The engine folds constants on the CPU, also in the graphs that define fused primitives.
target_link_libraries(baton_cuda PRIVATE $<TARGET_FILE:baton_engine> ${BATON_CPUINFO_LIBRARY} fmt::fmt CUDA::cublasLt
  CUDA::nvrtc  "${BATON_CUDNN_LIBRARY}")
target_link_options(baton_cuda PRIVATE LINKER:--no-undefined LINKER:--exclude-libs,ALL LINKER:--gc-sections)
# The machine that runs it has NVIDIA's libraries in a place of its own.
set_target_properties(baton_cuda PROPERTIES INSTALL_RPATH "$ORIGIN/baton")
add_dependencies(baton_cuda baton_engine)
install(TARGETS baton_cuda DESTINATION lib)

# For scripts/gpu-check, which packs it.
if(TARGET CUDA::cupti)
  add_library(baton_gpu_timeline MODULE "${PROJECT_SOURCE_DIR}/bench/gpu_timeline.cpp")
  target_compile_options(baton_gpu_timeline PRIVATE ${host_options})
  target_link_libraries(baton_gpu_timeline PRIVATE CUDA::cupti)
  set_target_properties(baton_gpu_timeline PROPERTIES SKIP_BUILD_RPATH ON)
endif()
