find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

baton_sources(sources core host worker)
list(FILTER sources EXCLUDE REGEX "main.cpp$")
baton_component(agent ${sources})
baton_join_folders(host worker)
target_link_libraries(baton_agent PUBLIC baton::protocol PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)
target_compile_definitions(baton_agent PRIVATE BATON_VERSION="${PROJECT_VERSION}")

add_executable(baton-agent host/main.cpp)
target_link_libraries(baton-agent PRIVATE baton::agent)
install(TARGETS baton-agent)
