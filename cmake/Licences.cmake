# What a package must say of the libraries that it links or carries. It needs Debian's package database.

# Sets `variable` to the shared libraries that the programs need, apart from those of the C and C++ runtimes.
function(baton_needed_libraries variable)
  file(GET_RUNTIME_DEPENDENCIES EXECUTABLES ${ARGN} RESOLVED_DEPENDENCIES_VAR libraries
    PRE_EXCLUDE_REGEXES "^(ld-linux|lib(c|m|dl|rt|pthread|resolv|gcc_s|stdc\\+\\+)\\.so)")
  list(FILTER libraries EXCLUDE REGEX "/libbaton_core[.]so$")
  set(${variable} ${libraries} PARENT_SCOPE)
endfunction()

# Copies to `folder` the licences of the libraries that follow it, and of all that is compiled in.
function(baton_copy_licences folder)
  set(packages libeigen3-dev librandom123-dev libxxhash-dev nlohmann-json3-dev libcli11-dev cppzmq-dev libstb-dev
    rapidjson-dev libjs-chart.js)
  foreach(library IN LISTS ARGN)
    file(REAL_PATH "${library}" real)
    cmake_path(GET real FILENAME name)
    execute_process(COMMAND dpkg-query --search "*/${name}" OUTPUT_VARIABLE owner COMMAND_ERROR_IS_FATAL ANY)
    string(REGEX MATCH "^[^:]+" owner "${owner}")
    list(APPEND packages "${owner}")
  endforeach()
  file(MAKE_DIRECTORY "${folder}")
  foreach(package IN LISTS packages)
    file(COPY_FILE "/usr/share/doc/${package}/copyright" "${folder}/${package}")
  endforeach()
endfunction()

# Those files refer to these for the full texts, which only Debian has by itself.
function(baton_copy_licence_texts folder)
  file(GLOB texts /usr/share/common-licenses/*)
  file(MAKE_DIRECTORY "${folder}/common-licenses")
  foreach(text IN LISTS texts)
    cmake_path(GET text FILENAME name)
    file(COPY_FILE "${text}" "${folder}/common-licenses/${name}")
  endforeach()
endfunction()
