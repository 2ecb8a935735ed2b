# Spool's CUDA kernels as host code. The tests of single kernels also use this part.
set(prefix "")
foreach(name kernels/grid.h kernels/prefix.cuh)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${name})
  file(READ ${name} text)
  string(APPEND prefix "${text}")
endforeach()
file(CONFIGURE OUTPUT kernel_prefix.inc CONTENT "R\"prefix(@prefix@)prefix\"" @ONLY)
spool_sources(kernel_sources kernels)
add_library(spool_host_kernels STATIC ${kernel_sources})
target_include_directories(spool_host_kernels PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_compile_definitions(spool_host_kernels PRIVATE HOST_COMPILER="${CMAKE_CXX_COMPILER}")
# A fortified longjmp refuses to move between the stacks of fibers.
target_compile_options(spool_host_kernels PRIVATE -O2 -U_FORTIFY_SOURCE)
target_link_libraries(spool_host_kernels PUBLIC spool_cuda_codegen ${CMAKE_DL_LIBS})

# It is loaded by its path, from a folder in which nothing else looks for a driver.
add_library(spool_simulated_driver SHARED driver/driver.cpp)
set_target_properties(spool_simulated_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/driver)
target_include_directories(spool_simulated_driver SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})

# Every process under spool-simulate preloads this, so it opens NVIDIA's libraries only when it needs them.
spool_sources(simulator_sources machine runtime libraries)
if(NOT SPOOL_WITH_NCCL)
  list(FILTER simulator_sources EXCLUDE REGEX /nccl[^/]*$)
endif()
add_library(spool_simulator MODULE ${simulator_sources})
target_include_directories(spool_simulator SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS} ${SPOOL_CUDNN_INCLUDE_DIR}
                           $<$<BOOL:${SPOOL_WITH_NCCL}>:${SPOOL_NCCL_INCLUDE_DIR}>)
target_compile_definitions(spool_simulator PRIVATE CUDNN_LIBRARY="${SPOOL_CUDNN_LIBRARY}"
                           CUBLAS_LIBRARY="$<TARGET_FILE:CUDA::cublasLt>" NVRTC_LIBRARY="$<TARGET_FILE:CUDA::nvrtc>"
                           DRIVER_LIBRARY="$<TARGET_FILE:spool_simulated_driver>")
target_compile_options(spool_simulator PRIVATE -O2)
target_link_libraries(spool_simulator PRIVATE spool_host_kernels spool_openblas nlohmann_json::nlohmann_json Threads::Threads)
target_link_options(spool_simulator PRIVATE ${spool_link_options} LINKER:--as-needed
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

add_executable(spool-simulate launcher.cpp)
target_compile_definitions(spool-simulate PRIVATE SIMULATOR_LIBRARY="$<TARGET_FILE:spool_simulator>"
                           DEFAULT_CACHE="${PROJECT_BINARY_DIR}/simulator-cache")
target_include_directories(spool-simulate PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(spool-simulate PRIVATE spool CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json)
add_dependencies(spool-simulate spool_simulator spool_simulated_driver spool_libraries)
