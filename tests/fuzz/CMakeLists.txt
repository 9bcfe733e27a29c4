# libFuzzer targets for the readers of files. docs/security.md says how to run them.
set(names arrays caches engine onnx)
if(NOT TRIVET_FUZZ)
  # Never built, but with a compile command for each the linter sees that they still compile.
  list(TRANSFORM names APPEND .cpp)
  add_library(fuzz_sources OBJECT EXCLUDE_FROM_ALL ${names})
  target_include_directories(fuzz_sources PRIVATE .. ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(fuzz_sources PRIVATE trivet_internal)
  return()
endif()

if(NOT CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  message(FATAL_ERROR "TRIVET_FUZZ needs Clang: configure a new folder with -DCMAKE_CXX_COMPILER=clang++")
endif()

set(src ${PROJECT_SOURCE_DIR}/src)
file(GLOB sources CONFIGURE_DEPENDS ${src}/base/*.cpp ${src}/shape/*.cpp ${src}/plan/*.cpp ${src}/formats/*.cpp)
list(FILTER sources EXCLUDE REGEX "base/(cache_folder|cpu_quota|isa|thread_pool)\\.cpp$")
add_library(fuzzed STATIC ${sources} ${src}/loop/program.cpp ${src}/builder/timings.cpp)
target_include_directories(fuzzed PUBLIC .. ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(fuzzed PUBLIC trivet_internal)
target_compile_options(fuzzed PUBLIC -O1 -gline-tables-only -D_GLIBCXX_ASSERTIONS
  -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all)

foreach(name IN LISTS names)
  add_executable(fuzz_${name} ${name}.cpp)
  target_link_libraries(fuzz_${name} PRIVATE fuzzed)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=address,undefined,fuzzer)
  set_target_properties(fuzz_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endforeach()
