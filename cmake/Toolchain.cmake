# Compiler settings for every target.
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")
if(NOT CMAKE_CROSSCOMPILING)
  # The tarball has its libraries there. The old kind of search path also serves what those need in turn.
  set(CMAKE_INSTALL_RPATH "$ORIGIN/../lib/baton")
  add_link_options(LINKER:--disable-new-dtags)
endif()
if(NOT CMAKE_BUILD_TYPE AND PROJECT_IS_TOP_LEVEL)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
# Kernels ask for -O3 themselves. The rest is not hot, and compiles much sooner this way.
set(CMAKE_CXX_FLAGS_RELEASE "-O1 -g1 -DNDEBUG")
if(EMSCRIPTEN)
  # There each byte is downloaded.
  set(CMAKE_CXX_FLAGS_RELEASE "-Os -DNDEBUG")
  set(CMAKE_POSITION_INDEPENDENT_CODE OFF)
  # Sizes have 32 bits there. TensorType::bytes() refuses what they cannot count.
  add_compile_options(-Wno-c++11-narrowing)
endif()

find_program(BATON_CCACHE ccache)
if(BATON_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # With relative paths in its keys, the cache also serves another checkout.
  set(CMAKE_CXX_COMPILER_LAUNCHER
    "${CMAKE_COMMAND}" -E env "CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}" CCACHE_NOHASHDIR=1 "${BATON_CCACHE}")
endif()

# Without contraction, a result does not depend on what the compiler inlined or which vector width runs.
add_compile_options(-ffp-contract=off -Wall -Wextra -Wpedantic -Wshadow -Wno-missing-field-initializers)
if(BATON_WERROR)
  add_compile_options(-Werror)
endif()
if(BATON_SANITIZER)
  add_compile_options(-fsanitize=${BATON_SANITIZER} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${BATON_SANITIZER})
endif()

set(BATON_KERNEL_OPTIONS -fopenmp-simd -fno-math-errno -fno-trapping-math $<$<CXX_COMPILER_ID:Clang>:-Wno-pass-failed>)
if(NOT BATON_SANITIZER)
  list(APPEND BATON_KERNEL_OPTIONS -O3)
endif()

if(EMSCRIPTEN)
  # Each module says for itself whether it has threads.
  add_library(Threads::Threads INTERFACE IMPORTED)
else()
  find_package(Threads REQUIRED)
endif()
