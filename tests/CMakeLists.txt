find_package(GTest REQUIRED)
add_compile_options(-O0)  # The time goes to the library; this halves the time to compile the tests.

spool_sources(support_sources support)
add_library(spool_test_support STATIC ${support_sources})
target_include_directories(spool_test_support PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_definitions(spool_test_support PRIVATE TESTS_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}")
target_link_libraries(spool_test_support PUBLIC spool GTest::gtest)
add_dependencies(spool_test_support spool_libraries)

spool_sources(test_sources core ops autograd graph layers optim io data onnx)
add_executable(spool-tests ${test_sources})
target_link_libraries(spool-tests PRIVATE spool_test_support GTest::gtest_main)
target_include_directories(spool-tests SYSTEM PRIVATE ${SPOOL_DLPACK_INCLUDE_DIR})
target_precompile_headers(spool-tests PRIVATE support/testing.h)

# The Python tests start these.
add_executable(spool-rank-tests distributed/ranks.cpp)
target_link_libraries(spool-rank-tests PRIVATE spool_test_support)
add_executable(spool-test-probe formats/probe.cpp)
target_link_libraries(spool-test-probe PRIVATE spool)

add_subdirectory(threads)

add_library(spool_fuzz_target OBJECT fuzz/readers.cpp)
target_link_libraries(spool_fuzz_target PUBLIC spool)
if(SPOOL_SANITIZE MATCHES fuzzer)
  add_executable(spool-fuzz)
  target_link_libraries(spool-fuzz PRIVATE spool_fuzz_target -fsanitize=fuzzer)
endif()

# The C++ tests leave exported models here, with inputs and Spool's outputs, for ONNX Runtime to check.
set(exports ${CMAKE_CURRENT_BINARY_DIR}/exports)
add_test(NAME clear_exports COMMAND ${CMAKE_COMMAND} -E rm -rf ${exports})
add_test(NAME cpu COMMAND spool-tests --gtest_brief=1 --gtest_filter=-*cuda*)
add_test(NAME cuda COMMAND spool-tests --gtest_brief=1 --gtest_filter=*cuda*)
set(pytest /usr/bin/env python3 -B -m pytest -q -p no:cacheprovider)
add_test(NAME onnx_runtime COMMAND ${pytest} ${CMAKE_CURRENT_SOURCE_DIR}/onnx)
set(python_suites formats examples package)
foreach(suite ${python_suites})
  add_test(NAME ${suite} COMMAND ${pytest} ${CMAKE_CURRENT_SOURCE_DIR}/${suite})
endforeach()
set_tests_properties(cpu cuda onnx_runtime ${python_suites} PROPERTIES
                     ENVIRONMENT "SPOOL_TEST_EXPORTS=${exports};SPOOL_TEST_BUILD=${PROJECT_BINARY_DIR}")
set_tests_properties(clear_exports PROPERTIES FIXTURES_SETUP no_exports)
set_tests_properties(cpu PROPERTIES FIXTURES_REQUIRED no_exports FIXTURES_SETUP exports)
set_tests_properties(onnx_runtime PROPERTIES FIXTURES_REQUIRED exports)
set_tests_properties(cuda PROPERTIES SKIP_REGULAR_EXPRESSION "PASSED  \\] 0 tests\\.\n\\[  SKIPPED")

if(SPOOL_WITH_CUDA)
  find_package(CLI11 2 REQUIRED)
  add_subdirectory(simulator)
  spool_sources(kernel_test_sources kernels)
  add_executable(spool-kernel-tests ${kernel_test_sources})
  target_link_libraries(spool-kernel-tests PRIVATE spool spool_cpu spool_host_kernels GTest::gtest_main)
  add_test(NAME cuda_kernels COMMAND spool-kernel-tests --gtest_brief=1)

  spool_sources(simulated_test_sources cuda)
  add_executable(spool-simulated-tests ${simulated_test_sources})
  target_link_libraries(spool-simulated-tests PRIVATE spool_test_support spool_cuda_codegen CUDA::cudart GTest::gtest_main)
  add_test(NAME cuda_simulated COMMAND ${pytest} ${CMAKE_CURRENT_SOURCE_DIR}/cuda)
  set_tests_properties(cuda_simulated PROPERTIES ENVIRONMENT SPOOL_TEST_BUILD=${PROJECT_BINARY_DIR} TIMEOUT 7200)
  set_tests_properties(cuda_kernels PROPERTIES ENVIRONMENT SPOOL_CACHE_DIR=${PROJECT_BINARY_DIR}/simulator-cache)
endif()
