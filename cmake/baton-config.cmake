# find_package(baton) gives the targets baton::c and baton::engine and, if it was built, baton::onnx.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
# Only the C++ targets need this.
find_package(fmt QUIET)
include("${CMAKE_CURRENT_LIST_DIR}/baton-targets.cmake")
