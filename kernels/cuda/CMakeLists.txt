# Kernels are compiled at run time, from headers that are embedded in the library.
file(GLOB device_headers CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} device/*)
set(entries "")
foreach(name ${device_headers} src/ir/convert.h kernels/common/scalar.h kernels/common/sort_key.h
             src/ir/philox.h src/ir/reducer.h src/ir/window.h)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${name})
  file(READ ${PROJECT_SOURCE_DIR}/${name} text)
  string(APPEND entries "{\"${name}\", R\"header(${text})header\"},\n")
endforeach()
configure_file(codegen/embedded_headers.cpp.in embedded_headers.cpp @ONLY)

# The part that needs no GPU, and that the tests use on every machine.
spool_sources(codegen_sources codegen)
add_library(spool_cuda_codegen STATIC ${codegen_sources} ${CMAKE_CURRENT_BINARY_DIR}/embedded_headers.cpp)
target_link_libraries(spool_cuda_codegen PUBLIC spool_base PRIVATE CUDA::nvrtc)

spool_sources(backend_sources .)
list(FILTER backend_sources EXCLUDE REGEX /codegen/[^/]*$)
add_library(spool_cuda MODULE ${backend_sources})
target_include_directories(spool_cuda SYSTEM PRIVATE ${SPOOL_CUDNN_INCLUDE_DIR})
target_link_libraries(spool_cuda PRIVATE spool_cuda_codegen CUDA::cudart CUDA::cublasLt ${SPOOL_CUDNN_LIBRARY})
target_link_options(spool_cuda PRIVATE ${spool_link_options})
