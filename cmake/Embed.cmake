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
