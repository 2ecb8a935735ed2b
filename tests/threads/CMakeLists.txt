add_executable(spool-thread-tests cpu_quota_test.cpp division_test.cpp kernels_test.cpp workloads.cpp
               ${PROJECT_SOURCE_DIR}/kernels/cpu/cpu_quota.cpp ${PROJECT_SOURCE_DIR}/kernels/cpu/gemm/partition.cpp)
target_link_libraries(spool-thread-tests PRIVATE spool_test_support spool_openmp spool_openblas GTest::gtest_main)
add_executable(spool-exit-test exit.cpp workloads.cpp)
target_link_libraries(spool-exit-test PRIVATE spool_test_support)

set(timeout 300)
if(CMAKE_CROSSCOMPILING)
  set(timeout 3000)  # They run in an emulator.
endif()

# OpenMP reads its environment once, so each setting needs a process. Those with KMP_ are for LLVM's runtime, and the
# last one makes that treat the floating-point mode as GNU's does.
set(settings OMP_NUM_THREADS=64 OMP_THREAD_LIMIT=1 OMP_THREAD_LIMIT=2 OMP_MAX_ACTIVE_LEVELS=0 OMP_MAX_ACTIVE_LEVELS=2
             OMP_DYNAMIC=true KMP_DEVICE_THREAD_LIMIT=2 KMP_LIBRARY=serial KMP_INHERIT_FP_CONTROL=false)
foreach(setting ${settings})
  string(TOLOWER threads_${setting} name)
  string(REPLACE = _ name ${name})
  add_test(NAME ${name} COMMAND spool-thread-tests --gtest_brief=1)
  # There are more threads than cores, so none should spin. A library that misses a thread waits for ever.
  set_tests_properties(${name} PROPERTIES TIMEOUT ${timeout} ENVIRONMENT "OMP_WAIT_POLICY=passive;${setting}")
endforeach()

foreach(ending return exit exit_on_a_thread idle_main)
  add_test(NAME threads_at_${ending} COMMAND spool-exit-test ${ending})
  # glibc then overwrites freed memory, so that using it shows.
  set_tests_properties(threads_at_${ending} PROPERTIES TIMEOUT ${timeout}
                       ENVIRONMENT "GLIBC_TUNABLES=glibc.malloc.perturb=165:glibc.malloc.tcache_count=0")
endforeach()
