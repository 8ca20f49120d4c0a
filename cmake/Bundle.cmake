# CPack runs this on the staged files. It adds the licences of all that is linked and, to the tarball, the shared
# libraries themselves, apart from those of the C and C++ runtimes and NVIDIA's.
include("${CMAKE_CURRENT_LIST_DIR}/Licences.cmake")

file(GLOB_RECURSE program "${CPACK_TEMPORARY_DIRECTORY}/*/baton-agent")
cmake_path(GET program PARENT_PATH bin)
cmake_path(GET bin PARENT_PATH prefix)
file(GLOB programs "${bin}/*")
baton_needed_libraries(libraries ${programs})
baton_copy_licences("${prefix}/share/doc/baton/licences" ${libraries})

if(CPACK_GENERATOR STREQUAL "DEB")
  # Debian has no packages of NVIDIA's libraries to depend on, so only the tarball has the CUDA back end.
  file(REMOVE "${prefix}/lib/libbaton_cuda.so")
  return()
endif()

baton_copy_licence_texts("${prefix}/share/doc/baton/licences")
file(MAKE_DIRECTORY "${prefix}/lib/baton")
foreach(library IN LISTS libraries)
  file(REAL_PATH "${library}" real)
  cmake_path(GET library FILENAME name)
  file(COPY_FILE "${real}" "${prefix}/lib/baton/${name}")
endforeach()
