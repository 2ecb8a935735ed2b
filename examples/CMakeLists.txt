spool_sources(support_sources support)
add_library(spool_example_support STATIC ${support_sources})
target_include_directories(spool_example_support PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(spool_example_support PUBLIC spool fmt::fmt CLI11::CLI11)
target_compile_options(spool_example_support PRIVATE -O1)  # The time goes to the library, and CLI11 is slow to optimize.

foreach(example first_program train_resnet train_char_rnn finetune_resnet finetune_onnx classify_text forecast)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE $<IF:$<STREQUAL:${example},first_program>,spool,spool_example_support>)
  # The first thing that a newcomer builds does not wait for a back end that the machine cannot run.
  if(NOT example STREQUAL train_resnet OR EXISTS /dev/nvidiactl)
    add_dependencies(${example} spool_libraries)
  elseif(SPOOL_WITH_MPI)
    add_dependencies(${example} spool_mpi)
  endif()
  target_compile_options(${example} PRIVATE -O1)
endforeach()
target_compile_definitions(train_resnet PRIVATE DEFAULT_DATA="${PROJECT_BINARY_DIR}/data/fashion-mnist")
target_compile_definitions(train_char_rnn PRIVATE PROJECT_FOLDER="${PROJECT_SOURCE_DIR}")
