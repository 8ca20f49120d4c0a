find_package(CLI11 REQUIRED)

baton_sources(sources .)
list(FILTER sources EXCLUDE REGEX "main.cpp$")
baton_component(agent ${sources})
target_link_libraries(baton_agent PUBLIC Baton::protocol)

add_executable(baton-agent main.cpp)
target_compile_definitions(baton_agent PUBLIC BATON_VERSION="${PROJECT_VERSION}")
target_link_libraries(baton-agent PRIVATE Baton::agent CLI11::CLI11)
install(TARGETS baton-agent)
