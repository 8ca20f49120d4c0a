# The Python package: its sources, with `bin` and `lib` inside its folder.
if(SKBUILD)
  # pyproject.toml builds this target, installs the component of its name, and adds the sources itself.
  add_custom_target(wheel)
  add_dependencies(wheel baton baton-agent baton_c)
  # The library has the whole orchestrator, so the program only calls it. The agent has its own copy of the engine,
  # because the orchestrator's libraries would count against its limit on memory.
  target_link_libraries(baton_c PRIVATE baton_command_line)
  target_link_libraries(baton PRIVATE baton_c)
  set_target_properties(baton PROPERTIES INSTALL_RPATH "$ORIGIN/../lib")
  install(TARGETS baton baton-agent RUNTIME DESTINATION baton/bin COMPONENT wheel)
  # A wheel can hold no links, so the library goes in under the one name that the package opens.
  install(TARGETS baton_c LIBRARY DESTINATION baton/lib COMPONENT wheel NAMELINK_SKIP)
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
