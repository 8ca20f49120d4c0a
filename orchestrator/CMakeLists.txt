find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(yaml-cpp REQUIRED)
find_package(prometheus-cpp REQUIRED)

baton_sources(sources checkpoints cli coordinator experiment launch planner telemetry)
list(REMOVE_ITEM sources cli/main.cpp)
baton_component(orchestrator ${sources})
# yaml-cpp's target gained its namespace in version 0.8.
target_link_libraries(baton_orchestrator
  PUBLIC Baton::protocol Baton::onnx
  PRIVATE $<IF:$<TARGET_EXISTS:yaml-cpp::yaml-cpp>,yaml-cpp::yaml-cpp,yaml-cpp> nlohmann_json::nlohmann_json
          prometheus-cpp::pull)

add_executable(baton cli/main.cpp)
target_compile_definitions(baton PRIVATE BATON_VERSION="${PROJECT_VERSION}")
target_link_libraries(baton PRIVATE Baton::orchestrator CLI11::CLI11)
install(TARGETS baton)
