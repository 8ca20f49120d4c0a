find_package(fmt REQUIRED)
find_package(Eigen3 3.4 REQUIRED NO_MODULE)
find_package(nlohmann_json REQUIRED)
find_path(BATON_RANDOM123_INCLUDE Random123/philox.h REQUIRED)
find_path(BATON_XXHASH_INCLUDE xxhash.h REQUIRED)

baton_sources(sources autodiff backends backends/gpu backends/gpu/fusion backends/gpu/lowering backends/gpu/plain
  backends/gpu/simulator backends/selftest base formats graph layers losses memory model
  operators optim platform primitives runtime samples)
if(EMSCRIPTEN)
  list(FILTER sources EXCLUDE REGEX "^backends/gpu/|^platform/")
  list(APPEND sources backends/gpu/web/no_loader.cpp platform/doorbell.cpp platform/web/system.cpp)
endif()
set_source_files_properties(base/checksum.cpp base/random.cpp base/tensor.cpp samples/render.cpp
  formats/narrow_weights.cpp formats/packing.cpp graph/shared_sums.cpp optim/mean.cpp
  data/pictures/picture_file.cpp backends/gpu/simulator/libraries.cpp
  PROPERTIES COMPILE_OPTIONS "${BATON_KERNEL_OPTIONS}")

# A unit is linked as a whole. With a section for each function, a linker can still drop what a program does not use.
set(sections -ffunction-sections -fdata-sections)

baton_component(engine ${sources})
baton_join_folders(base platform formats graph primitives autodiff memory optim)
baton_join_folders(operators losses model)
baton_join_folders(samples layers runtime)
baton_join_folders(backends)
baton_join_folders(backends/gpu/fusion backends/gpu/lowering)

file(GLOB kernel_headers CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" backends/gpu/code/*.h)
baton_embed_kernel_headers(baton_engine ${kernel_headers} base/elementary.h base/portable.h formats/narrow_floats.h
  graph/accumulation_order.h primitives/formulas.h)
target_compile_options(baton_engine PRIVATE ${sections})
target_include_directories(baton_engine SYSTEM PRIVATE "${BATON_RANDOM123_INCLUDE}" "${BATON_XXHASH_INCLUDE}")
target_link_libraries(baton_engine
  PUBLIC fmt::fmt Threads::Threads
  PRIVATE ${CMAKE_DL_LIBS} $<BUILD_INTERFACE:Eigen3::Eigen> $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)

set_source_files_properties(backends/gpu/loader.cpp PROPERTIES COMPILE_DEFINITIONS BATON_VERSION="${PROJECT_VERSION}")

baton_sources(kernels backends/cpu)
add_library(baton_kernels OBJECT ${kernels})
baton_compile_by_folder(baton_kernels)
# These two are made of many small templates, and must not share the compiler's budget for inlining with other files.
set_source_files_properties(backends/cpu/arithmetic_kernels.cpp backends/cpu/function_kernels.cpp
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(baton_kernels PRIVATE "${PROJECT_BINARY_DIR}/include/engine")
target_include_directories(baton_kernels SYSTEM PRIVATE "${BATON_RANDOM123_INCLUDE}")
target_link_libraries(baton_kernels PRIVATE fmt::fmt)
target_compile_options(baton_kernels PRIVATE ${BATON_KERNEL_OPTIONS} ${sections})
target_sources(baton_engine PRIVATE $<TARGET_OBJECTS:baton_kernels>)

function(baton_routines folder isa table)
  baton_sources(routines backends/cpu/${folder})
  add_library(baton_routines_${isa} OBJECT ${routines})
  target_include_directories(baton_routines_${isa} PRIVATE "${PROJECT_BINARY_DIR}/include/engine")
  target_link_libraries(baton_routines_${isa} PRIVATE Eigen3::Eigen)
  target_compile_definitions(baton_routines_${isa} PRIVATE
    BATON_ISA=${isa} BATON_ROUTINES=${table} Eigen=baton_eigen_${isa} EIGEN_DONT_PARALLELIZE)
  # Always optimised, so that no standard-library function is left out of line with wide instructions in it.
  # GCC 12 warns falsely inside its own AVX-512 headers.
  target_compile_options(baton_routines_${isa} PRIVATE -O2 ${ARGN} -Wno-uninitialized
    $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
  # These name their vectors themselves. The compiler would also join a task's fields into vectors, and a load
  # that spans several recent stores waits until all earlier stores have reached the cache.
  if(NOT folder STREQUAL narrow)
    target_compile_options(baton_routines_${isa} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fno-tree-slp-vectorize>)
  endif()
  if(NOT isa MATCHES fused)
    target_sources(baton_engine PRIVATE $<TARGET_OBJECTS:baton_routines_${isa}>)
  endif()
endfunction()

if(EMSCRIPTEN)
  # Plain WebAssembly imitates a fused multiply-add as SSE2 does. A browser refuses a whole module for one instruction
  # that it lacks, so the fused routines are for modules of their own, in which they take the place of the others.
  # Eigen would include MMX, which Emscripten lacks. A tab does not use that back end.
  set(baseline -msse2 -DEIGEN_DONT_VECTORIZE)
  baton_routines(wide fused kBaselineRoutines -mrelaxed-simd)
  baton_routines(narrow narrow_fused kBaselineNarrowRoutines -O3 -mrelaxed-simd)
endif()
baton_routines(wide baseline kBaselineRoutines ${baseline})
baton_routines(narrow narrow_baseline kBaselineNarrowRoutines -O3 ${baseline})
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  baton_routines(wide avx2 kAvx2Routines -mavx2 -mfma)
  baton_routines(narrow narrow_avx2 kAvx2NarrowRoutines -O3 -mavx2 -mfma -mf16c)
  set(avx512 -mavx512f -mavx512dq -mavx512bw -mavx512vl -mfma)
  baton_routines(wide avx512 kAvx512Routines ${avx512})
  baton_routines(narrow narrow_dots kDotNarrowRoutines -O3 ${avx512} -mf16c -mavx512vnni)
  baton_routines(paired paired none ${avx512} -mavx512bf16 -mamx-tile -mamx-bf16)

  find_library(BATON_CPUINFO_LIBRARY cpuinfo REQUIRED)
  target_link_libraries(baton_engine PRIVATE "${BATON_CPUINFO_LIBRARY}")
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  # Zig's driver takes no -march, but hands on what is meant for Clang.
  baton_routines(narrow narrow_dots kDotNarrowRoutines -O3
    "$<IF:$<CXX_COMPILER_ID:GNU>,-march=armv8.2-a+dotprod,SHELL:-Xclang -target-feature -Xclang +dotprod>")
endif()

# The loaders are a target of their own, so that programs without them need no libraries for pictures and archives.
if(NOT BATON_ENGINE_ONLY)
  find_package(ZLIB REQUIRED)
  foreach(library jpeg spng pugixml zip utf8proc pcre2-8)
    find_library(BATON_${library}_LIBRARY ${library} REQUIRED)
    list(APPEND readers "${BATON_${library}_LIBRARY}")
  endforeach()
  find_path(BATON_RAPIDJSON_INCLUDE rapidjson/reader.h REQUIRED)
  baton_sources(loaders data data/arrays data/pictures data/tables data/text text)
  add_library(baton_data STATIC ${loaders})
  add_library(baton::data ALIAS baton_data)
  baton_compile_by_folder(baton_data)
  baton_join_folders(data)
  # Reading a table calls a dozen small functions for each cell, which only this level inlines. In
  # position-independent code, the compiler must also be told that no other library replaces them.
  target_compile_options(baton_data PRIVATE $<$<CONFIG:Release>:-O2>
    $<$<NOT:$<PLATFORM_ID:Emscripten>>:-fno-semantic-interposition>)
  # RapidJSON 1.1 adds to a null pointer to see that its stack is too small, and never uses the result.
  if(BATON_SANITIZER MATCHES undefined)
    target_compile_options(baton_data PRIVATE -fno-sanitize=pointer-overflow)
  endif()
  target_link_libraries(baton_data PUBLIC baton::engine PRIVATE ${readers} ZLIB::ZLIB nlohmann_json::nlohmann_json)
  target_include_directories(baton_data SYSTEM PRIVATE "${BATON_RAPIDJSON_INCLUDE}")
endif()

if(BATON_ORCHESTRATOR)
  baton_sources(families pretrained)
  add_library(baton_pretrained STATIC ${families})
  add_library(baton::pretrained ALIAS baton_pretrained)
  baton_compile_by_folder(baton_pretrained)
  target_link_libraries(baton_pretrained PUBLIC baton::data PRIVATE nlohmann_json::nlohmann_json)
endif()

if(BATON_WITH_ONNX)
  add_subdirectory(onnx)
endif()

if(BATON_WITH_CUDA AND NOT CMAKE_CROSSCOMPILING AND NOT BATON_SANITIZER)
  add_subdirectory(backends/cuda)
endif()

install(TARGETS baton_engine EXPORT baton-targets)
# The library's interface, and after it the types that it takes. These keep their paths from release to release.
set(public_headers layers/layers.h runtime/criterion.h runtime/module.h
  base/attributes.h base/error.h base/memory.h base/setting.h base/spelling.h base/tensor.h graph/graph.h
  model/model.h optim/optimizer.h)
if(BATON_WITH_ONNX)
  list(APPEND public_headers onnx/export.h onnx/import.h)
endif()
foreach(header IN LISTS public_headers)
  cmake_path(GET header PARENT_PATH folder)
  install(FILES ${header} DESTINATION include/baton/engine/${folder})
endforeach()
install(EXPORT baton-targets NAMESPACE baton:: DESTINATION lib/cmake/baton)
include(CMakePackageConfigHelpers)
write_basic_package_version_file(baton-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES "${PROJECT_SOURCE_DIR}/cmake/baton-config.cmake" "${CMAKE_CURRENT_BINARY_DIR}/baton-config-version.cmake"
  DESTINATION lib/cmake/baton)
