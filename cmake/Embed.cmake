# Gives a target the text of a file as `std::string_view baton::NAME()`, which the target declares itself.
function(baton_embed target name file)
  set(source "${CMAKE_CURRENT_BINARY_DIR}/embedded/${name}.cpp")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${file}")
  file(READ "${file}" text)
  set(template [[
#include <string_view>
namespace baton {
std::string_view @name@() { return R"embedded(@text@)embedded"; }
}
]])
  file(CONFIGURE OUTPUT "${source}" CONTENT "${template}" @ONLY)
  set_source_files_properties("${source}" PROPERTIES COMPILE_OPTIONS -w)
  target_sources(${target} PRIVATE "${source}")
endfunction()

# Gives the engine the text of these headers of its own, as engine/backends/gpu/headers.h declares it.
function(baton_embed_kernel_headers target)
  set(source "${CMAKE_CURRENT_BINARY_DIR}/embedded/kernel_headers.cpp")
  set(entries "")
  foreach(header IN LISTS ARGN)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${header}")
    file(READ "${header}" text)
    string(APPEND entries "{\"baton/engine/${header}\", R\"embedded(${text})embedded\"},\n")
  endforeach()
  set(template [[
#include "baton/engine/backends/gpu/headers.h"
std::vector<baton::gpu::Header> baton::gpu::kernel_headers() { return {@entries@}; }
]])
  file(CONFIGURE OUTPUT "${source}" CONTENT "${template}" @ONLY)
  set_source_files_properties("${source}" PROPERTIES COMPILE_OPTIONS -w)
  target_sources(${target} PRIVATE "${source}")
endfunction()
