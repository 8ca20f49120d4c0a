# The Python package: its sources, with `bin` and `lib` inside its folder.
if(SKBUILD)
  # pyproject.toml builds this target, installs the component of its name, and adds the sources itself.
  add_custom_target(wheel)
  add_dependencies(wheel baton baton-agent baton_c)
  # The library has the whole orchestrator, so the program only calls it. The agent does not load that, because the
  # orchestrator's libraries would count against its limit on memory. So the two share a second library, which comes
  # first on their link lines and leaves nothing to take from the static ones.
  file(CONFIGURE OUTPUT empty.cpp CONTENT "")
  add_library(baton_core SHARED "${CMAKE_CURRENT_BINARY_DIR}/empty.cpp")
  target_link_libraries(baton_core PRIVATE baton::agent)
  target_link_options(baton_core PRIVATE LINKER:-Bsymbolic-functions)
  set_target_properties(baton_core PROPERTIES
    LINK_LIBRARY_OVERRIDE "WHOLE_ARCHIVE,baton_agent,baton_protocol,baton_data,baton_engine")
  # CMake wants it in the library's set of exports, though the wheel has none.
  install(TARGETS baton_core EXPORT baton-targets)
  foreach(user baton_c baton-agent)
    get_target_property(libraries ${user} LINK_LIBRARIES)
    set_target_properties(${user} PROPERTIES LINK_LIBRARIES "baton_core;${libraries}" INSTALL_RPATH "$ORIGIN/../lib")
  endforeach()
  target_link_libraries(baton_c PRIVATE baton_command_line)
  target_link_libraries(baton PRIVATE baton_c)
  set_target_properties(baton PROPERTIES INSTALL_RPATH "$ORIGIN/../lib")
  install(TARGETS baton baton-agent RUNTIME DESTINATION baton/bin COMPONENT wheel)
  # A wheel can hold no links, so the library goes in under the one name that the package opens.
  install(TARGETS baton_c baton_core LIBRARY DESTINATION baton/lib COMPONENT wheel NAMELINK_SKIP)
  # From scripts/build-web.
  install(DIRECTORY "${PROJECT_SOURCE_DIR}/build/share/baton/web" DESTINATION baton/share/baton COMPONENT wheel OPTIONAL)
  if(TARGET baton_cuda)
    add_dependencies(wheel baton_cuda)
    install(TARGETS baton_cuda LIBRARY DESTINATION baton/lib COMPONENT wheel)
  endif()
  option(BATON_WHEEL_LICENCES "Add the licences of the libraries that auditwheel will put into the wheel" OFF)
  if(BATON_WHEEL_LICENCES)
    install(CODE "
      include(\"${PROJECT_SOURCE_DIR}/cmake/Licences.cmake\")
      baton_needed_libraries(libraries \"$<TARGET_FILE:baton_c>\" \"$<TARGET_FILE:baton-agent>\")
      baton_copy_licences(\"\${CMAKE_INSTALL_PREFIX}/baton/licences\" \${libraries})
      baton_copy_licence_texts(\"\${CMAKE_INSTALL_PREFIX}/baton/licences\")"
      COMPONENT wheel)
  endif()
  return()
endif()

# The same in the build folder, made of links, for the tests: PYTHONPATH=build/python.
if(CMAKE_CURRENT_BINARY_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  message(FATAL_ERROR "Build in a folder of its own, as with: cmake --preset release")
endif()
set(package "${CMAKE_CURRENT_BINARY_DIR}/baton")
file(REMOVE_RECURSE "${package}")
file(MAKE_DIRECTORY "${package}")
file(GLOB entries CONFIGURE_DEPENDS baton/*.py baton/py.typed baton/_pytorch)
foreach(entry IN LISTS entries ITEMS "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}" "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}")
  cmake_path(GET entry FILENAME name)
  file(CREATE_LINK "${entry}" "${package}/${name}" SYMBOLIC)
endforeach()
