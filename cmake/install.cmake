include(CMakePackageConfigHelpers)

# The libraries that Spool needs go into lib/spool, where they cannot shadow the system's even under /usr/local. Unlike
# a RUNPATH, the older RPATH also serves the libraries that they need in turn, so they can be copied unchanged.
set_target_properties(spool PROPERTIES INSTALL_RPATH $ORIGIN/spool INSTALL_RPATH_USE_LINK_PATH OFF)
target_link_options(spool PRIVATE LINKER:--disable-new-dtags
                    INTERFACE $<INSTALL_INTERFACE:LINKER:-rpath-link,$<INSTALL_PREFIX>/lib/spool>)
set(pc_cxx_runtime "")
if(SPOOL_CXX_RUNTIME)
  target_link_libraries(spool INTERFACE $<INSTALL_INTERFACE:$<INSTALL_PREFIX>/lib/spool/libstdc++.so.6>)
  set(pc_cxx_runtime [[${libdir}/spool/libstdc++.so.6 -Wl,-rpath,${libdir}/spool]])
endif()

install(TARGETS spool EXPORT spool LIBRARY DESTINATION lib)
install(DIRECTORY include/spool DESTINATION include)
install(FILES LICENSE DESTINATION share/doc/spool)
if(SPOOL_WITH_CUDA)
  install(TARGETS spool_cuda LIBRARY DESTINATION lib)
endif()

# Libraries that are compiled in from headers leave no trace in a binary, so they are named for their licences.
find_file(SPOOL_HIGHWAY_HEADER hwy/highway.h)
find_file(SPOOL_JSON_HEADER nlohmann/json.hpp)
set(compiled_in ${SPOOL_HIGHWAY_HEADER} ${SPOOL_JSON_HEADER} ${SPOOL_DLPACK_INCLUDE_DIR}/dlpack/dlpack.h)
set(programs "")
if(TARGET spool-onnx)
  set_target_properties(spool-onnx PROPERTIES INSTALL_RPATH "$ORIGIN/../lib;$ORIGIN/../lib/spool"
                                              INSTALL_RPATH_USE_LINK_PATH OFF)
  find_file(SPOOL_CLI11_HEADER CLI/CLI.hpp)
  set(programs $<TARGET_FILE:spool-onnx>)
  list(APPEND compiled_in ${SPOOL_CLI11_HEADER})
endif()
set(search "")
if(CMAKE_CROSSCOMPILING)
  cmake_path(GET SPOOL_OPENBLAS_LIBRARY PARENT_PATH openblas_folder)
  set(search ${openblas_folder} ${CMAKE_SYSROOT}/usr/lib/${CMAKE_LIBRARY_ARCHITECTURE}
             ${CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES})
endif()
install(CODE "
  include([[${CMAKE_CURRENT_LIST_DIR}/bundle.cmake]])
  spool_bundle(LIBRARY [[$<TARGET_FILE:spool>]] PROGRAMS \"${programs}\" HEADERS \"${compiled_in}\" SEARCH \"${search}\"
               SYSROOT [[${CMAKE_SYSROOT}]] OWN_CXX_RUNTIME $<BOOL:${SPOOL_CXX_RUNTIME}>)")

# The public headers need only the standard library, so the package has no dependencies to find.
install(EXPORT spool NAMESPACE spool:: FILE spoolConfig.cmake DESTINATION lib/cmake/spool)
write_basic_package_version_file(spoolConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/spoolConfigVersion.cmake DESTINATION lib/cmake/spool)
configure_file(cmake/spool.pc.in spool.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/spool.pc DESTINATION lib/pkgconfig)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  if(NOT CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
    set(CPACK_SYSTEM_NAME ${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR})
  endif()
  set(CPACK_STRIP_FILES ON)
  set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_LIST_DIR}/forget_build_machine.cmake)
  include(CPack)
endif()
