# TRIVET_FUZZ: the whole library under AddressSanitizer and UndefinedBehaviorSanitizer, for the fuzzers and the unit
# tests. docs/security.md says how to run them.
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  message(FATAL_ERROR "TRIVET_FUZZ needs Clang: configure a new folder with -DCMAKE_CXX_COMPILER=clang++")
endif()

add_compile_options(-O1 -gline-tables-only -D_GLIBCXX_ASSERTIONS -fsanitize=address,undefined
  -fsanitize-coverage=inline-8bit-counters,pc-table)
add_link_options(-fsanitize=address,undefined)
# Its functions replace the sanitizers' own, so it cannot be in an archive.
add_library(sanitizer_options OBJECT tests/fuzz/sanitizer_options.cpp)
link_libraries($<TARGET_OBJECTS:sanitizer_options>)

enable_testing()
add_subdirectory(src EXCLUDE_FROM_ALL)
add_subdirectory(cli EXCLUDE_FROM_ALL)
add_subdirectory(tests)
set_target_properties(fake_cuda_driver count_allocations pool_stress PROPERTIES EXCLUDE_FROM_ALL ON)
# As in NVIDIA's libraries, their handles have types that the caller knows only as void*.
foreach(fake fake_cuda_driver fake_nvrtc)
  target_compile_options(${fake} PRIVATE -fno-sanitize=function)
endforeach()

# Tracing comparisons finds a format's magic numbers, but would halve the speed of everything else.
file(GLOB readers src/formats/*.cpp src/builder/timings.cpp)
set_property(SOURCE ${readers} DIRECTORY src APPEND PROPERTY COMPILE_OPTIONS -fsanitize-coverage=trace-cmp)
# No fuzzer spends its time in these, and they compile several times as fast without optimisation.
file(GLOB_RECURSE cold src/cuda/*.cpp src/tensorrt/*.cpp src/layers/*.cpp src/builder/*/*.cpp src/api/*.cpp)
set_property(SOURCE ${cold} DIRECTORY src APPEND PROPERTY COMPILE_OPTIONS -O0)
target_compile_options(trivet_command_objects PRIVATE -O0 -fsanitize-coverage=trace-cmp)
# Unrolled with a check on every access, each of these would take minutes.
file(GLOB kernels src/cpu/runtime/*kernels_*.cpp)
set_property(SOURCE ${kernels} DIRECTORY src APPEND PROPERTY COMPILE_OPTIONS -O0)
# Most inputs have an unknown flag, which this compares with every known one.
set_property(SOURCE cli/suggestion.cpp DIRECTORY cli PROPERTY COMPILE_OPTIONS -O2 -fno-sanitize-coverage=trace-cmp)
