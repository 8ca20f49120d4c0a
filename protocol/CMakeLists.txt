if(CMAKE_CROSSCOMPILING)
  # The schema's compiler must run on this machine.
  find_program(CAPNP_EXECUTABLE capnp REQUIRED)
  find_program(CAPNPC_CXX_EXECUTABLE capnpc-c++ REQUIRED)
endif()
find_package(CapnProto REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(prometheus-cpp REQUIRED)
find_library(BATON_CIVETWEB civetweb REQUIRED)
# Older versions of libzmq have known holes in CURVE.
pkg_check_modules(BATON_ZMQ REQUIRED IMPORTED_TARGET libzmq>=4.3.3 libsodium)
find_path(BATON_CPPZMQ_INCLUDE zmq.hpp REQUIRED)

# Generated code needs the exact library version, so it is made while building.
set(CAPNPC_SRC_PREFIX "${CMAKE_CURRENT_SOURCE_DIR}/wire")
capnp_generate_cpp(schema_sources schema_headers wire/baton.capnp)
set_source_files_properties(${schema_sources} PROPERTIES COMPILE_OPTIONS -w)

baton_sources(sources contracts messages metrics privacy transport wire)
baton_component(protocol ${sources} ${schema_sources})
baton_join_folders(contracts messages metrics privacy transport wire)
target_include_directories(baton_protocol SYSTEM PRIVATE "${CMAKE_CURRENT_BINARY_DIR}" "${BATON_CPPZMQ_INCLUDE}")
target_link_libraries(baton_protocol
  PUBLIC baton::engine baton::data
  PRIVATE CapnProto::capnp PkgConfig::BATON_ZMQ prometheus-cpp::core "${BATON_CIVETWEB}")
target_compile_options(baton_protocol PRIVATE -include baton/protocol/wire/capnp_comparisons.h)
