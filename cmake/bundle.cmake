# Runs during an installation. It copies the shared libraries that Spool really loads into the prefix, with licences.
cmake_policy(VERSION 3.25...4.3)
include(${CMAKE_CURRENT_LIST_DIR}/licenses.cmake)

# spool_bundle(LIBRARY file PROGRAMS files... HEADERS files... SEARCH folders... SYSROOT folder OWN_CXX_RUNTIME bool)
# The binaries are those of the build tree, whose search paths lead to the libraries that they were linked with; in a
# cross build, SEARCH does. HEADERS has a file of each library that is compiled in.
function(spool_bundle)
  cmake_parse_arguments(arg "" "LIBRARY;SYSROOT;OWN_CXX_RUNTIME" "PROGRAMS;HEADERS;SEARCH" ${ARGN})

  # The C library belongs to the kernel and loader of the machine, and the C++ library to the user's compiler.
  set(outside "^ld-linux" "^lib(anl|c|dl|m|mvec|pthread|resolv|rt|util)\\.so" "^libspool")
  if(NOT arg_OWN_CXX_RUNTIME)
    list(APPEND outside "^lib(stdc\\+\\+|gcc_s)\\.so")
  endif()
  file(GET_RUNTIME_DEPENDENCIES RESOLVED_DEPENDENCIES_VAR libraries LIBRARIES ${arg_LIBRARY} EXECUTABLES ${arg_PROGRAMS}
       DIRECTORIES ${arg_SEARCH} PRE_EXCLUDE_REGEXES ${outside})

  set(folder ${CMAKE_INSTALL_PREFIX}/lib/spool)
  set(files "")
  foreach(library ${libraries})
    file(REAL_PATH ${library} file)
    list(APPEND files ${file})
    file(INSTALL ${file} DESTINATION ${folder} MESSAGE_NEVER)
    # A link, not a second copy: one OpenMP runtime can be asked for under two names, and must be loaded once.
    cmake_path(GET library FILENAME wanted_name)
    cmake_path(GET file FILENAME file_name)
    if(NOT wanted_name STREQUAL file_name)
      file(CREATE_LINK ${file_name} $ENV{DESTDIR}${folder}/${wanted_name} SYMBOLIC)
      list(APPEND CMAKE_INSTALL_MANIFEST_FILES ${folder}/${wanted_name})
    endif()
  endforeach()

  list(REMOVE_DUPLICATES files)
  spool_install_licenses(${CMAKE_INSTALL_PREFIX}/share/doc/spool/third-party "${arg_SYSROOT}" ${files} ${arg_HEADERS})
  set(CMAKE_INSTALL_MANIFEST_FILES ${CMAKE_INSTALL_MANIFEST_FILES} PARENT_SCOPE)
endfunction()
