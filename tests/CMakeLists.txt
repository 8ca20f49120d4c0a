find_package(fmt REQUIRED)
find_package(GTest REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(ZLIB REQUIRED)
include(GoogleTest)

baton_sources(sources support engine protocol orchestrator threads end_to_end library)
add_executable(baton-tests ${sources})
target_include_directories(baton-tests PRIVATE .)
# The tests' own code is not hot, and compiles in half the time without optimisation.
target_compile_options(baton-tests PRIVATE -O0)
set_source_files_properties(engine/kernels_test.cpp PROPERTIES COMPILE_OPTIONS -O1)
target_link_libraries(baton-tests PRIVATE
  baton::agent baton::c baton::orchestrator GTest::gmock GTest::gtest_main nlohmann_json::nlohmann_json ZLIB::ZLIB)
# The tests write their ONNX files with ONNX's own parser for its textual syntax.
find_library(BATON_ONNX_PARSER_LIBRARY onnx REQUIRED)
target_link_libraries(baton-tests PRIVATE "${BATON_ONNX_PARSER_LIBRARY}")
set_source_files_properties(support/onnx_text.cpp PROPERTIES COMPILE_DEFINITIONS "ONNX_ML=1;ONNX_NAMESPACE=onnx")
add_dependencies(baton-tests baton baton-agent)
find_library(BATON_BLAS_LIBRARY blas REQUIRED)
target_link_libraries(baton-tests PRIVATE "${BATON_BLAS_LIBRARY}")
set_source_files_properties(end_to_end/gpu_test.cpp PROPERTIES COMPILE_DEFINITIONS BATON_VERSION="${PROJECT_VERSION}")

gtest_discover_tests(baton-tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES)

# The element-wise loops take their width from the environment, once for a process.
foreach(isa baseline avx2 avx512)
  add_test(NAME Arithmetic.${isa} COMMAND baton-tests --gtest_filter=Arithmetic.*)
  set_tests_properties(Arithmetic.${isa} PROPERTIES ENVIRONMENT BATON_MAX_ISA=${isa})
endforeach()

# The tests of the two cores are a program of their own. The simulation is hot, and in the other program the linker
# would give even Baton's own code the tests' unoptimised copies of all templates.
baton_sources(core_tests agent simulation)
add_executable(baton-core-tests ${core_tests} support/checks.cpp support/waiting.cpp)
target_include_directories(baton-core-tests PRIVATE .)
target_compile_options(baton-core-tests PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
target_link_libraries(baton-core-tests PRIVATE baton::agent baton::orchestrator GTest::gmock GTest::gtest_main)
baton_compile_by_folder(baton-core-tests)
gtest_discover_tests(baton-core-tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES)

# For scripts/sanitize-cores. Only the code under test is compiled again, since a whole build under each sanitizer
# would double the time of CI. Its objects take the place of those in the libraries.
function(add_sanitized_tests target sanitizers)
  add_executable(${target} EXCLUDE_FROM_ALL ${ARGN})
  target_include_directories(${target} PRIVATE .)
  target_compile_options(${target} PRIVATE -Og -fsanitize=${sanitizers} -fno-sanitize-recover=all)
  target_link_options(${target} PRIVATE -fsanitize=${sanitizers})
  target_link_libraries(${target} PRIVATE baton::agent baton::orchestrator GTest::gmock GTest::gtest_main)
  # The linter reads these sources through their usual targets.
  set_target_properties(${target} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endfunction()
baton_sources(cores ../agent/core ../orchestrator/coordinator ../orchestrator/coordinator/modes
  ../orchestrator/coordinator/states)
add_sanitized_tests(baton-sanitized-cores address,undefined ${cores} ${core_tests} support/checks.cpp support/waiting.cpp)
baton_compile_by_folder(baton-sanitized-cores)
add_sanitized_tests(baton-sanitized-threads thread
  threads/threads_test.cpp ../engine/backends/cpu/thread_pool.cpp ../orchestrator/run/work_queue.cpp)

# These drive the binaries together with a browser, Prometheus and a schema validator.
find_program(BATON_PYTHON python3 PATHS /usr/bin NO_DEFAULT_PATH)
find_program(BATON_PYTHON python3)
file(GLOB python_tests CONFIGURE_DEPENDS python/*_test.py)
# Python cannot load a library that has a sanitizer.
if(BATON_SANITIZER)
  list(FILTER python_tests EXCLUDE REGEX package_test)
endif()
foreach(file IN LISTS python_tests)
  cmake_path(GET file STEM name)
  add_test(NAME Python.${name} COMMAND "${BATON_PYTHON}" -B "${file}")
  set_tests_properties(Python.${name} PROPERTIES ENVIRONMENT "BATON_BIN=$<TARGET_FILE_DIR:baton>")
endforeach()

add_subdirectory(../examples examples)
add_test(NAME Examples.Chain COMMAND example-chain)
add_test(NAME Examples.OnDevice COMMAND example-on-device)
set_tests_properties(Examples.OnDevice PROPERTIES PASS_REGULAR_EXPRESSION "-0.2. is inside.*0.9. is outside")

if(TARGET baton_jar AND NOT BATON_SANITIZER)
  find_package(Java REQUIRED COMPONENTS Runtime)
  add_test(NAME Java.Binding COMMAND "${Java_JAVA_EXECUTABLE}" -Xcheck:jni "-Djava.library.path=$<TARGET_FILE_DIR:baton_jni>"
    -cp "$<TARGET_PROPERTY:baton_jar,JAR_FILE>" "${CMAKE_CURRENT_SOURCE_DIR}/library/BindingTest.java")
  set_tests_properties(Java.Binding PROPERTIES ENVIRONMENT LC_ALL=C.UTF-8 FAIL_REGULAR_EXPRESSION WARNING)
endif()

add_subdirectory(released)
add_subdirectory(fuzz)
