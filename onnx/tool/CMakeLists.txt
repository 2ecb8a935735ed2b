add_executable(spool-onnx main.cpp stand_ins.cpp)
target_include_directories(spool-onnx PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(spool-onnx PRIVATE spool fmt::fmt CLI11::CLI11)
target_compile_options(spool-onnx PRIVATE -O1)  # CLI11 is slow to optimize.
add_dependencies(spool-onnx spool_libraries)
install(TARGETS spool-onnx RUNTIME DESTINATION bin)
