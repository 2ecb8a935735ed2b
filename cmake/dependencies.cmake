# OpenMP is linked by flag, not by path, so that the process gets the one runtime that oneDNN and OpenBLAS came with.
find_package(OpenMP REQUIRED COMPONENTS CXX)
add_library(spool_openmp INTERFACE IMPORTED)
target_compile_options(spool_openmp INTERFACE ${OpenMP_CXX_FLAGS})
target_link_options(spool_openmp INTERFACE ${OpenMP_CXX_FLAGS})

find_package(fmt 9 REQUIRED)
find_package(hwy 1.0 REQUIRED)

find_package(dnnl 3 CONFIG QUIET)
# A build for TBB, SYCL or a thread pool would not share Spool's threads.
if(dnnl_FOUND AND NOT DNNL_CPU_RUNTIME STREQUAL OMP)
  set(dnnl_FOUND FALSE)
endif()
if(NOT dnnl_FOUND)
  message(STATUS "oneDNN 3 for OpenMP was not found, so products and convolutions run on OpenBLAS. "
                 "With micromamba, mamba or conda on PATH, ./dev makes the faster build.")
endif()

# The OpenMP build of OpenBLAS shares Spool's threads; the pthreads build would fight them. Debian keeps it in a folder
# of its own.
find_library(SPOOL_OPENBLAS_LIBRARY openblas PATH_SUFFIXES openblas-openmp REQUIRED)
find_path(SPOOL_OPENBLAS_INCLUDE_DIR openblas_config.h PATH_SUFFIXES openblas-openmp openblas REQUIRED)
add_library(spool_openblas INTERFACE IMPORTED)
target_link_libraries(spool_openblas INTERFACE ${SPOOL_OPENBLAS_LIBRARY})
target_include_directories(spool_openblas INTERFACE ${SPOOL_OPENBLAS_INCLUDE_DIR})

# Recent protobuf needs its own package file, to bring in Abseil; older releases have none.
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_package(Protobuf REQUIRED)
endif()
find_package(ONNX REQUIRED)
add_library(spool_onnx INTERFACE IMPORTED)
target_link_libraries(spool_onnx INTERFACE $<TARGET_NAME_IF_EXISTS:ONNX::onnx> $<TARGET_NAME_IF_EXISTS:onnx>
                                           protobuf::libprotobuf)

find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)
find_library(SPOOL_DEFLATE_LIBRARY deflate REQUIRED)
find_path(SPOOL_DEFLATE_INCLUDE_DIR libdeflate.h REQUIRED)
find_package(PNG REQUIRED)
find_package(JPEG REQUIRED)
find_package(TIFF 4.5 REQUIRED)
find_package(GIF 5.1 REQUIRED)
find_library(SPOOL_WEBP_LIBRARY webp REQUIRED)
find_library(SPOOL_WEBP_DEMUX_LIBRARY webpdemux REQUIRED)
find_path(SPOOL_WEBP_INCLUDE_DIR webp/demux.h REQUIRED)
find_library(SPOOL_UTF8PROC_LIBRARY utf8proc REQUIRED)
find_path(SPOOL_UTF8PROC_INCLUDE_DIR utf8proc.h REQUIRED)
find_library(SPOOL_ZIP_LIBRARY zip REQUIRED)
find_path(SPOOL_ZIP_INCLUDE_DIR zip.h REQUIRED)
find_package(nlohmann_json 3 REQUIRED)
find_path(SPOOL_DLPACK_INCLUDE_DIR dlpack/dlpack.h REQUIRED)
add_library(spool_formats INTERFACE IMPORTED)
target_link_libraries(spool_formats INTERFACE ZLIB::ZLIB ${SPOOL_DEFLATE_LIBRARY} PNG::PNG JPEG::JPEG TIFF::TIFF
                                              GIF::GIF ${SPOOL_WEBP_DEMUX_LIBRARY} ${SPOOL_WEBP_LIBRARY}
                                              ${SPOOL_UTF8PROC_LIBRARY} ${SPOOL_ZIP_LIBRARY} nlohmann_json::nlohmann_json)
target_include_directories(spool_formats INTERFACE ${SPOOL_DEFLATE_INCLUDE_DIR} ${SPOOL_DLPACK_INCLUDE_DIR}
                                                   ${SPOOL_WEBP_INCLUDE_DIR} ${SPOOL_UTF8PROC_INCLUDE_DIR}
                                                   ${SPOOL_ZIP_INCLUDE_DIR})

# Libraries from conda-forge need the C++ runtime that they came with, which may be newer than the compiler's. A program
# loads its runtime before Spool's dependencies, so it must be given that one too.
find_file(SPOOL_CXX_RUNTIME libstdc++.so.6 PATHS ${CMAKE_PREFIX_PATH} PATH_SUFFIXES lib NO_DEFAULT_PATH)

find_package(CUDAToolkit 12.8 QUIET)
if(CUDAToolkit_FOUND)
  find_library(SPOOL_CUDNN_LIBRARY cudnn HINTS ${CUDAToolkit_LIBRARY_DIR} ${CUDAToolkit_BIN_DIR}/../lib64)
  find_path(SPOOL_CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
endif()
include(CMakeDependentOption)
cmake_dependent_option(SPOOL_WITH_CUDA "Build the CUDA back end" ON
                       "CUDAToolkit_FOUND;SPOOL_CUDNN_LIBRARY;SPOOL_CUDNN_INCLUDE_DIR" OFF)
if(NOT SPOOL_WITH_CUDA)
  message(STATUS "The CUDA back end is left out. It needs CUDA 12.8 or later, and cuDNN 9.")
endif()

find_package(MPI QUIET COMPONENTS C)
cmake_dependent_option(SPOOL_WITH_MPI "Build the support for many processes" ON MPI_FOUND OFF)
if(SPOOL_WITH_CUDA)
  find_library(SPOOL_NCCL_LIBRARY nccl HINTS ${CUDAToolkit_LIBRARY_DIR} ${CUDAToolkit_BIN_DIR}/../lib64)
  find_path(SPOOL_NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
endif()
cmake_dependent_option(SPOOL_WITH_NCCL "Build the support for many GPUs" ON
                       "SPOOL_WITH_MPI;SPOOL_WITH_CUDA;SPOOL_NCCL_LIBRARY;SPOOL_NCCL_INCLUDE_DIR" OFF)
