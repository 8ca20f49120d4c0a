# find_package(Baton) gives the targets Baton::engine and, if it was built, Baton::onnx.
include(CMakeFindDependencyMacro)
find_dependency(fmt)
find_dependency(Threads)
find_dependency(ZLIB)
include("${CMAKE_CURRENT_LIST_DIR}/BatonTargets.cmake")
