# libFuzzer targets. cmake/fuzz.cmake has their compiler's options, and docs/security.md says how to run them.
if(NOT TRIVET_FUZZ)
  # Never built, but with a compile command for each the linter sees that they still compile.
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_library(fuzz_sources OBJECT EXCLUDE_FROM_ALL ${sources})
  target_include_directories(fuzz_sources PRIVATE .. ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/cli)
  target_link_libraries(fuzz_sources PRIVATE trivet_internal)
  return()
endif()

function(trivet_add_fuzzer name)
  add_executable(fuzz_${name} ${name}.cpp ${ARGN})
  target_include_directories(fuzz_${name} PRIVATE ..)
  target_link_libraries(fuzz_${name} PRIVATE trivet_archive trivet_internal)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  set_target_properties(fuzz_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endfunction()

add_library(fuzz_budget OBJECT budget.cpp memory_limit.cpp)
target_include_directories(fuzz_budget PRIVATE .. ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(fuzz_budget PRIVATE trivet_internal)

trivet_add_fuzzer(arrays)
trivet_add_fuzzer(caches)
trivet_add_fuzzer(engine plan_mutator.cpp $<TARGET_OBJECTS:fuzz_budget>)
trivet_add_fuzzer(onnx protobuf_mutator.cpp $<TARGET_OBJECTS:fuzz_budget>)
trivet_add_fuzzer(command $<TARGET_OBJECTS:trivet_command_objects>)
target_include_directories(fuzz_command PRIVATE ${PROJECT_SOURCE_DIR}/cli)
set_source_files_properties(plan_mutator.cpp PROPERTIES COMPILE_OPTIONS -O0)
