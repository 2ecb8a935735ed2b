find_package(CLI11 2 REQUIRED)
find_package(ZLIB REQUIRED)

spool_sources(support_sources support)
add_library(spool_example_support STATIC ${support_sources})
target_include_directories(spool_example_support PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(spool_example_support PUBLIC spool fmt::fmt CLI11::CLI11 PRIVATE ZLIB::ZLIB)

foreach(example train_resnet train_char_rnn)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE spool_example_support)
  add_dependencies(${example} spool_libraries)
  target_compile_options(${example} PRIVATE -O1)  # The time goes to the library, and CLI11 is slow to optimize.
endforeach()
target_compile_definitions(train_resnet PRIVATE DEFAULT_DATA="${PROJECT_BINARY_DIR}/data/fashion-mnist")
target_compile_definitions(train_char_rnn PRIVATE PROJECT_FOLDER="${PROJECT_SOURCE_DIR}")
