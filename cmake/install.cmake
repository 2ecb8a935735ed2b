include(CMakePackageConfigHelpers)

install(TARGETS spool EXPORT spool LIBRARY DESTINATION lib)
install(DIRECTORY include/spool DESTINATION include)
install(FILES LICENSE DESTINATION share/doc/spool)
if(SPOOL_WITH_CUDA)
  install(TARGETS spool_cuda LIBRARY DESTINATION lib)
endif()

# The public headers need only the standard library, so the package has no dependencies to find.
install(EXPORT spool NAMESPACE spool:: FILE spoolConfig.cmake DESTINATION lib/cmake/spool)
write_basic_package_version_file(spoolConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/spoolConfigVersion.cmake DESTINATION lib/cmake/spool)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_STRIP_FILES ON)
  include(CPack)
endif()
