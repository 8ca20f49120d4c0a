# The modules that a page loads, and the page. docs/browsers.md says which browser gets which.
add_library(baton_tab OBJECT bindings.cpp tab.cpp tab_engine.cpp)
baton_compile_by_folder(baton_tab)
target_link_libraries(baton_tab PUBLIC baton::agent)
# The newest are the last.
file(GLOB pinned CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/tests/fixtures/arithmetic-*.txt")
list(SORT pinned COMPARE NATURAL)
list(GET pinned -1 pinned)
baton_embed(baton_tab pinned_checksums "${pinned}")

function(baton_module name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE baton_tab embind idbfs.js workerfs.js)
  # The page's policy forbids code that is made from text.
  target_link_options(${name} PRIVATE --no-entry -sEXPORT_ES6 -sENVIRONMENT=worker -sDYNAMIC_EXECUTION=0
    -sALLOW_MEMORY_GROWTH -sMAXIMUM_MEMORY=2GB -sSTACK_SIZE=4MB -sEXPORTED_RUNTIME_METHODS=FS -sASSERTIONS=0
    LINKER:--strip-all LINKER:--compress-relocations)
  set(stem "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/${name}")
  # As orchestrator/launch/web_page.cpp reads it.
  if(NOT name STREQUAL plain)
    set(base "--patch-from=${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/plain.wasm")
  endif()
  add_custom_command(OUTPUT "${stem}.wasm.zst" COMMAND zstd -qf -19 ${base} "${stem}.wasm" DEPENDS plain ${name})
  add_custom_target(${name}_packed ALL DEPENDS "${stem}.wasm.zst")
  install(FILES "${stem}.js" "${stem}.wasm.zst" DESTINATION share/baton/web COMPONENT web)
endfunction()

# The activations are long rows of multiply-adds, too many for a browser to inline calls. So they are compiled again.
add_library(baton_fused_scalars OBJECT fused_scalars.cpp "${PROJECT_SOURCE_DIR}/engine/backends/cpu/function_kernels.cpp")
target_link_libraries(baton_fused_scalars PRIVATE baton::engine)
target_compile_options(baton_fused_scalars PRIVATE ${BATON_KERNEL_OPTIONS} -mrelaxed-simd
  -include "${CMAKE_CURRENT_SOURCE_DIR}/fused_scalars.h")
set(fused $<TARGET_OBJECTS:baton_fused_scalars> $<TARGET_OBJECTS:baton_routines_fused> $<TARGET_OBJECTS:baton_routines_narrow_fused>)
baton_module(plain)
baton_module(fused ${fused})
baton_module(threads ${fused})
target_link_options(threads PRIVATE -pthread -sPTHREAD_POOL_SIZE=Module.helpers -sDEFAULT_PTHREAD_STACK_SIZE=1MB
  -Wno-pthreads-mem-growth)

install(DIRECTORY "${PROJECT_SOURCE_DIR}/dashboards/join/" "$ENV{BATON_WEB_ROOT}/licences" DESTINATION share/baton/web
  COMPONENT web)
