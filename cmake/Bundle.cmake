# CPack runs this on the staged files. It adds the licences of all that is linked and, to the tarball, the shared
# libraries themselves, apart from those of the C and C++ runtimes and NVIDIA's. It needs Debian's package database.
file(GLOB_RECURSE program "${CPACK_TEMPORARY_DIRECTORY}/*/baton-agent")
cmake_path(GET program PARENT_PATH bin)
cmake_path(GET bin PARENT_PATH prefix)
file(GLOB programs "${bin}/*")
file(GET_RUNTIME_DEPENDENCIES EXECUTABLES ${programs} RESOLVED_DEPENDENCIES_VAR libraries
  PRE_EXCLUDE_REGEXES "^(ld-linux|lib(c|m|dl|rt|pthread|resolv|gcc_s|stdc\\+\\+)\\.so)")

# Debian has no packages of NVIDIA's libraries to depend on, so only the tarball has the CUDA back end.
if(CPACK_GENERATOR STREQUAL "DEB")
  file(REMOVE "${prefix}/lib/libbaton_cuda.so")
endif()

# These are compiled in.
set(packages libeigen3-dev librandom123-dev libxxhash-dev nlohmann-json3-dev libcli11-dev cppzmq-dev libstb-dev
  rapidjson-dev libjs-chart.js)
foreach(library IN LISTS libraries)
  file(REAL_PATH "${library}" real)
  cmake_path(GET real FILENAME name)
  execute_process(COMMAND dpkg-query --search "*/${name}" OUTPUT_VARIABLE owner COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCH "^[^:]+" owner "${owner}")
  list(APPEND packages "${owner}")
  if(CPACK_GENERATOR STREQUAL "TGZ")
    cmake_path(GET library FILENAME name)
    file(MAKE_DIRECTORY "${prefix}/lib/baton")
    file(COPY_FILE "${real}" "${prefix}/lib/baton/${name}")
  endif()
endforeach()

set(licences "${prefix}/share/doc/baton/licences")
file(MAKE_DIRECTORY "${licences}")
foreach(package IN LISTS packages)
  file(COPY_FILE "/usr/share/doc/${package}/copyright" "${licences}/${package}")
endforeach()
# Those files refer to these for the full texts.
if(CPACK_GENERATOR STREQUAL "TGZ")
  file(COPY /usr/share/common-licenses DESTINATION "${licences}")
endif()
