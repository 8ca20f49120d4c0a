# What was released must go on working. tests/fixtures/release-0.1 holds its experiments and examples, which are never
# edited.
set(configs)
foreach(folder "${PROJECT_SOURCE_DIR}/configs" "${PROJECT_SOURCE_DIR}/tests/fixtures/release-0.1/configs")
  file(GLOB found CONFIGURE_DEPENDS RELATIVE "${folder}" "${folder}/*.yaml" "${folder}/*/*.yaml")
  list(APPEND configs ${found})
endforeach()
list(REMOVE_DUPLICATES configs)
# These need downloads, and have scripts of their own.
list(FILTER configs EXCLUDE REGEX "^language/")
list(TRANSFORM configs REPLACE "\\.yaml$" "")
foreach(name IN LISTS configs)
  add_test(NAME Experiments.${name} COMMAND "${BATON_PYTHON}" -B "${CMAKE_CURRENT_SOURCE_DIR}/experiments.py" ${name})
  set_tests_properties(Experiments.${name} PROPERTIES
    ENVIRONMENT "BATON_BIN=$<TARGET_FILE_DIR:baton>;PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/python")
endforeach()

# A program without a sanitizer cannot link a library that has one.
if(NOT BATON_SANITIZER)
  set(environment "BATON_BUILD=${PROJECT_BINARY_DIR}" "BATON_CMAKE=${CMAKE_COMMAND}" "CMAKE_GENERATOR=${CMAKE_GENERATOR}"
    "CC=${CMAKE_C_COMPILER}" "CXX=${CMAKE_CXX_COMPILER}" LC_ALL=C.UTF-8)
  if(TARGET baton_jar)
    list(APPEND environment "BATON_JAVA=${Java_JAVA_EXECUTABLE}")
  endif()
  add_test(NAME Installation COMMAND "${BATON_PYTHON}" -B "${CMAKE_CURRENT_SOURCE_DIR}/installation.py")
  set_tests_properties(Installation PROPERTIES ENVIRONMENT "${environment}")
endif()
