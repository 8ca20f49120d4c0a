# A project of its own, as a user's would be. It finds an installed Baton or, with -DBATON_GIT=URL, fetches one.
cmake_minimum_required(VERSION 3.25)
project(BatonExamples LANGUAGES C CXX)

if(BATON_GIT)
  include(FetchContent)
  FetchContent_Declare(baton GIT_REPOSITORY "${BATON_GIT}" GIT_TAG main)
  FetchContent_MakeAvailable(baton)
elseif(NOT TARGET baton::engine)
  find_package(baton 0.1 REQUIRED)
endif()

add_executable(example-chain chain.cpp)
target_link_libraries(example-chain PRIVATE baton::engine)
add_executable(example-on-device on_device.c)
target_link_libraries(example-on-device PRIVATE baton::c)
