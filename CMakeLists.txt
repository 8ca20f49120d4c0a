cmake_minimum_required(VERSION 3.25)
project(Baton VERSION 0.1.0 LANGUAGES C CXX
  DESCRIPTION "Split learning and teacher-student training on unequal, unreliable devices")

option(BATON_WITH_ONEDNN "Build the oneDNN back end where the library is found" ON)
option(BATON_ENGINE_ONLY "Build the engine alone, without the agent and the orchestrator" OFF)
option(BATON_WITH_ONNX "Build ONNX import and export with the engine alone; the orchestrator always has them" ON)
option(BATON_TESTS "Build the tests" ON)
option(BATON_WERROR "Treat compiler warnings as errors" OFF)
set(BATON_SANITIZER "" CACHE STRING "A value for -fsanitize=, such as address, undefined or thread")

include(cmake/Toolchain.cmake)
include(cmake/Component.cmake)

add_subdirectory(engine)
if(NOT BATON_ENGINE_ONLY)
  add_subdirectory(protocol)
  add_subdirectory(agent)
  add_subdirectory(orchestrator)
  if(BATON_TESTS)
    enable_testing()
    add_subdirectory(tests)
  endif()
endif()
