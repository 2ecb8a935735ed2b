add_executable(spool-portable-tests portable_model_test.cpp)
target_link_libraries(spool-portable-tests PRIVATE spool_test_support GTest::gtest_main)

if(NOT CMAKE_CROSSCOMPILING)
  add_test(NAME portable_model COMMAND spool-portable-tests --gtest_brief=1)
  set_tests_properties(portable_model PROPERTIES ENVIRONMENT SPOOL_TEST_PORTABLE_MODEL=${CMAKE_CURRENT_BINARY_DIR}/model)
  return()
endif()

add_test(NAME emulated_portable_model COMMAND spool-portable-tests --gtest_filter=Reading.*)

# An emulator is slow, so the tests run in parts that show progress and use every core. Idle threads must not spin.
function(spool_emulated_tests name shards filter)
  foreach(number RANGE 1 ${shards})
    math(EXPR index "${number} - 1")
    add_test(NAME emulated_${name}_${number} COMMAND spool-tests --gtest_brief=1 --gtest_filter=${filter})
    set_tests_properties(emulated_${name}_${number} PROPERTIES TIMEOUT 7200
                         ENVIRONMENT "GTEST_TOTAL_SHARDS=${shards};GTEST_SHARD_INDEX=${index};OMP_WAIT_POLICY=passive")
  endforeach()
endfunction()
spool_emulated_tests(cpu 24 -*cuda*:Every/Zoo.*)
spool_emulated_tests(zoo 14 Every/Zoo.*-*cuda*)
