# What an installation holds beside the programs and libraries, and the packages that `cpack` makes of it.
install(DIRECTORY configs dashboards examples DESTINATION share/baton PATTERN files EXCLUDE PATTERN page EXCLUDE
  PATTERN join EXCLUDE)
# From scripts/build-web.
install(DIRECTORY "${PROJECT_SOURCE_DIR}/build/share/baton/web" DESTINATION share/baton OPTIONAL)
# The manual lies beside what it links to.
install(DIRECTORY docs DESTINATION share/baton)
install(FILES README.md LICENSE DESTINATION share/baton)
install(FILES capi/baton.h DESTINATION share/baton/capi)
install(FILES LICENSE DESTINATION share/doc/baton RENAME copyright)
install(FILES packaging/baton-agent@.service DESTINATION lib/systemd/system)

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_NAME baton)
set(CPACK_PACKAGE_CONTACT "The Baton project")
set(CPACK_PACKAGE_DESCRIPTION "An orchestrator and agents that train one neural network across several devices,\n\
and the engine as a library for C++, C and Java.")
set(CPACK_PACKAGE_FILE_NAME "baton-${PROJECT_VERSION}-${CMAKE_SYSTEM_PROCESSOR}")
set(CPACK_PACKAGE_DIRECTORY "${PROJECT_BINARY_DIR}/packages")
set(CPACK_STRIP_FILES ON)
set(CPACK_PRE_BUILD_SCRIPTS "${PROJECT_SOURCE_DIR}/cmake/Bundle.cmake")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS dataset-fashion-mnist)
# The C++ libraries are static, so a program that links them needs these.
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libfmt-dev, libcpuinfo-dev, libonnx-dev, libprotobuf-dev, \
openssh-client, slurm-client, prometheus")
include(CPack)
