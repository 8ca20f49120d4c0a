# The tool chain of scripts/build-web: Emscripten's own, with the libraries that the script has built.
set(root "$ENV{BATON_WEB_ROOT}")
if(NOT root)
  message(FATAL_ERROR "Run scripts/build-web, which fetches the compiler and makes the libraries")
endif()
include("${root}/emscripten/cmake/Modules/Platform/Emscripten.cmake")
list(APPEND CMAKE_FIND_ROOT_PATH "${root}")
list(APPEND CMAKE_PREFIX_PATH "${root}")
set(ENV{PKG_CONFIG_LIBDIR} "${root}/lib/pkgconfig")
set(CMAKE_C_STANDARD_INCLUDE_DIRECTORIES "${root}/include")
set(CMAKE_CXX_STANDARD_INCLUDE_DIRECTORIES "${root}/include")
# All is compiled once, fit for threads, and then linked both with them and without.
set(CMAKE_C_FLAGS_INIT "-matomics -mbulk-memory -fwasm-exceptions -msimd128")
set(CMAKE_CXX_FLAGS_INIT "${CMAKE_C_FLAGS_INIT}")
# The libraries' checks of the system link many small programs, which needs no optimiser.
set(CMAKE_TRY_COMPILE_CONFIGURATION Debug)
# Higher levels run Binaryen, and conda-forge's is too old for its Emscripten.
set(CMAKE_EXE_LINKER_FLAGS_RELEASE_INIT -O1)
