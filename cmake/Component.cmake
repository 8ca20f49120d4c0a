# Makes the current folder a static library whose headers are included as "baton/FOLDER/...".
#
# Each component gets an include root of its own that holds only a link to its folder. A header is therefore found
# only by targets that link its component, and an include that points the wrong way does not compile.
function(baton_component name)
  set(root "${PROJECT_BINARY_DIR}/include/${name}")
  file(MAKE_DIRECTORY "${root}/baton")
  file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}" "${root}/baton/${name}" SYMBOLIC)
  add_library(baton_${name} STATIC ${ARGN})
  add_library(baton::${name} ALIAS baton_${name})
  set_target_properties(baton_${name} PROPERTIES EXPORT_NAME ${name})
  target_include_directories(baton_${name} PUBLIC "$<BUILD_INTERFACE:${root}>" $<INSTALL_INTERFACE:include>)
  target_compile_features(baton_${name} PUBLIC cxx_std_20)
endfunction()

# Sets `variable` to the .cpp files in the given folders.
function(baton_sources variable)
  list(TRANSFORM ARGN APPEND "/*.cpp")
  file(GLOB files CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" ${ARGN})
  set(${variable} ${files} PARENT_SCOPE)
endfunction()
