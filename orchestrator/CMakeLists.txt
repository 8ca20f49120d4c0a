find_package(CLI11 REQUIRED)
find_package(CURL REQUIRED)
find_package(Eigen3 3.4 REQUIRED NO_MODULE)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(nlohmann_json REQUIRED)
find_package(yaml-cpp REQUIRED)
find_package(ZLIB REQUIRED)
find_library(BATON_QRENCODE_LIBRARY qrencode REQUIRED)
find_library(BATON_ZSTD_LIBRARY zstd REQUIRED)
find_file(BATON_CHART_JS chart.min.js PATHS /usr/share/javascript/chart.js REQUIRED DOC "Chart.js 3, for the live page")

# The core is a library of its own, so that a test can see that it calls nothing slow or impure.
baton_sources(core coordinator coordinator/modes coordinator/states)
add_library(baton_coordinator STATIC ${core})
baton_compile_by_folder(baton_coordinator)
baton_join_folders(coordinator)
target_include_directories(baton_coordinator PRIVATE "${PROJECT_BINARY_DIR}/include/orchestrator")
target_link_libraries(baton_coordinator PRIVATE baton::protocol)

baton_sources(sources aggregation audit checkpoints cli experiment hub launch monitor planner privacy records run schedule)
list(REMOVE_ITEM sources cli/command_line.cpp cli/main.cpp)
baton_component(orchestrator ${sources})
baton_join_folders(checkpoints experiment)
baton_join_folders(schedule planner launch)
baton_join_folders(aggregation records monitor)
baton_join_folders(run cli)
# yaml-cpp's target gained its namespace in version 0.8.
target_link_libraries(baton_orchestrator
  PUBLIC baton_coordinator baton::protocol baton::onnx baton::pretrained nlohmann_json::nlohmann_json
  PRIVATE "${BATON_QRENCODE_LIBRARY}" "${BATON_ZSTD_LIBRARY}" ZLIB::ZLIB CURL::libcurl
  Eigen3::Eigen OpenSSL::Crypto $<IF:$<TARGET_EXISTS:yaml-cpp::yaml-cpp>,yaml-cpp::yaml-cpp,yaml-cpp>)

set(page "${PROJECT_SOURCE_DIR}/dashboards/page")
baton_embed(baton_orchestrator page_frame "${page}/frame.html")
baton_embed(baton_orchestrator page_style "${page}/style.css")
baton_embed(baton_orchestrator page_chart_library "${BATON_CHART_JS}")
foreach(script parts charts run comparison audit main)
  baton_embed(baton_orchestrator page_${script} "${page}/${script}.js")
endforeach()
baton_embed(baton_orchestrator experiment_keys "${CMAKE_CURRENT_SOURCE_DIR}/experiment/keys.yaml")

add_library(baton_command_line OBJECT cli/command_line.cpp)
target_compile_definitions(baton_command_line PRIVATE BATON_VERSION="${PROJECT_VERSION}")
target_link_libraries(baton_command_line PRIVATE baton::orchestrator CLI11::CLI11)

add_executable(baton cli/main.cpp)
target_include_directories(baton PRIVATE "${PROJECT_BINARY_DIR}/include/orchestrator")
# In the wheel the program takes its code from the library; see python/CMakeLists.txt.
if(NOT SKBUILD)
  target_link_libraries(baton PRIVATE baton_command_line)
endif()
install(TARGETS baton)
