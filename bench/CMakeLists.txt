spool_sources(model_sources models)
add_executable(spool-bench main.cpp workloads.cpp ${model_sources})
target_link_libraries(spool-bench PRIVATE spool_example_support)
set_source_files_properties(main.cpp ${model_sources} PROPERTIES COMPILE_OPTIONS -O1)

add_executable(spool-devices devices.cpp)
target_link_libraries(spool-devices PRIVATE spool)

add_dependencies(spool-bench spool_libraries)
add_dependencies(spool-devices spool_libraries)

add_executable(spool-compile-overhead compile_overhead.cpp)
target_link_libraries(spool-compile-overhead PRIVATE spool fmt::fmt)

add_executable(spool-bench-wide wide.cpp)
target_include_directories(spool-bench-wide PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(spool-bench-wide PRIVATE spool fmt::fmt)
target_compile_options(spool-bench-wide PRIVATE -O1)

add_executable(spool-flat-memory flat_memory.cpp)
target_link_libraries(spool-flat-memory PRIVATE spool fmt::fmt)

add_executable(spool-bench-onnx onnx/run_calls.cpp)
target_link_libraries(spool-bench-onnx PRIVATE spool_example_support)
