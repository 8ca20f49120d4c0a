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
  baton_compile_by_folder(baton_${name})
endfunction()

# Compiles the target's sources as one unit for each folder (a unity build).
#
# Most of the time of a small file goes to parsing and instantiating the same templates as its neighbours, and a unit
# does that once. In return, the files of a folder must not give one name to two things, even in unnamed namespaces.
# CMake leaves out the files that have options of their own.
function(baton_compile_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${BATON_UNITY_BUILD} UNITY_BUILD_MODE GROUP)
  # A unit includes its files by their full paths. In __FILE__, those would keep ccache from serving another checkout.
  target_compile_options(${target} PRIVATE "-fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=")
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source NORMALIZE OUTPUT_VARIABLE path)
    cmake_path(GET path PARENT_PATH folder)
    cmake_path(RELATIVE_PATH folder BASE_DIRECTORY "${PROJECT_SOURCE_DIR}")
    string(MAKE_C_IDENTIFIER "${folder}" group)
    set_source_files_properties("${source}" PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()

# Makes one unit of these folders and their subfolders. Call it after baton_component.
#
# Each unit costs some seconds before its first line, so small folders are joined to shorten a first build.
function(baton_join_folders)
  string(MAKE_C_IDENTIFIER "${ARGN}" group)
  list(TRANSFORM ARGN APPEND "/*.cpp")
  file(GLOB_RECURSE files RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" ${ARGN})
  set_source_files_properties(${files} PROPERTIES UNITY_GROUP ${group})
endfunction()

# Sets `variable` to the .cpp files in the given folders.
function(baton_sources variable)
  list(TRANSFORM ARGN APPEND "/*.cpp")
  file(GLOB files CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" ${ARGN})
  set(${variable} ${files} PARENT_SCOPE)
endfunction()
