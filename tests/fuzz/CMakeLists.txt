# One libFuzzer program for all readers; scripts/fuzz runs it. Other builds compile it, so that it cannot rot.
if(BATON_SANITIZER MATCHES fuzzer)
  add_executable(baton-fuzz readers.cpp)
  target_link_options(baton-fuzz PRIVATE -fsanitize=fuzzer)
else()
  add_library(baton-fuzz OBJECT readers.cpp)
endif()
target_link_libraries(baton-fuzz PRIVATE baton::orchestrator)
