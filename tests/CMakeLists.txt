find_package(GTest REQUIRED)
include(GoogleTest)

file(GLOB sources CONFIGURE_DEPENDS unit/*.cpp)
add_executable(unit_tests ${sources})
target_include_directories(unit_tests PRIVATE .)
# Tests spend their time in the library; optimising them would only slow the build.
target_compile_options(unit_tests PRIVATE -O0)
target_link_libraries(unit_tests PRIVATE trivet_archive trivet_internal GTest::gmock GTest::gtest_main)
gtest_discover_tests(unit_tests DISCOVERY_MODE PRE_TEST)

# Apart from the others, since one replaces operator new, and the other libc's functions that write.
foreach(kind allocation write)
  add_executable(${kind}_tests faults/${kind}_test.cpp)
  target_include_directories(${kind}_tests PRIVATE .)
  target_compile_options(${kind}_tests PRIVATE -O0)
  target_compile_definitions(${kind}_tests PRIVATE TRIVET_STORED_ENGINES="${CMAKE_CURRENT_SOURCE_DIR}/stored/engines"
    TRIVET_FAKE_DRIVER="$<TARGET_FILE:fake_cuda_driver>")
  target_link_libraries(${kind}_tests PRIVATE trivet_archive trivet_internal GTest::gmock GTest::gtest_main)
  add_dependencies(${kind}_tests fake_cuda_driver)
  gtest_discover_tests(${kind}_tests DISCOVERY_MODE PRE_TEST)
endforeach()

add_library(fake_nvrtc MODULE faults/fake_nvrtc.cpp)
target_include_directories(fake_nvrtc PRIVATE .)
target_link_libraries(fake_nvrtc PRIVATE trivet_internal)
target_sources(allocation_tests PRIVATE faults/build_allocation_test.cpp faults/failing_heap.cpp)
# It runs millions of times.
set_source_files_properties(faults/failing_heap.cpp PROPERTIES COMPILE_OPTIONS -O1)
set_source_files_properties(faults/build_allocation_test.cpp PROPERTIES
  COMPILE_DEFINITIONS TRIVET_FAKE_NVRTC="$<TARGET_FILE:fake_nvrtc>")
add_dependencies(allocation_tests fake_nvrtc)

# The Python tests also preload this into the command.
add_library(failing_disk SHARED faults/failing_disk.cpp)
target_include_directories(failing_disk PRIVATE .)
target_compile_options(failing_disk PRIVATE -O0 -U_FORTIFY_SOURCE)
target_link_libraries(failing_disk PRIVATE trivet_internal ${CMAKE_DL_LIBS})
target_link_libraries(write_tests PRIVATE failing_disk)

set_source_files_properties(unit/host_library.cpp PROPERTIES COMPILE_DEFINITIONS
  "TRIVET_HOST_COMPILER=\"${CMAKE_CXX_COMPILER}\";TRIVET_HOST_HEADERS=\"${CMAKE_CURRENT_SOURCE_DIR}/host_kernels\"")
set_source_files_properties(unit/stored_engines_test.cpp PROPERTIES COMPILE_DEFINITIONS
  "TRIVET_STORED_ENGINES=\"${CMAKE_CURRENT_SOURCE_DIR}/stored/engines\"")

# The Python tests of the CUDA runtime load this in place of NVIDIA's driver.
file(GLOB sources CONFIGURE_DEPENDS fake_driver/*.cpp)
add_library(fake_cuda_driver MODULE ${sources})
target_include_directories(fake_cuda_driver PRIVATE .)
target_compile_options(fake_cuda_driver PRIVATE -O0)
target_link_libraries(fake_cuda_driver PRIVATE trivet_internal)

# The Python tests of the safe mode run this.
add_executable(count_allocations safe/count_allocations.cpp)
target_link_libraries(count_allocations PRIVATE trivet_runtime_shared)
set_target_properties(count_allocations PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

# And those of the pool this.
add_executable(pool_stress pool/stress.cpp)
target_link_libraries(pool_stress PRIVATE trivet_runtime_shared)
set_target_properties(pool_stress PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

add_subdirectory(fuzz)

find_path(CUDA_HEADER_DIR cuda.h HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES include)
if(CUDA_HEADER_DIR)
  set_source_files_properties(unit/cuda_driver_test.cpp PROPERTIES COMPILE_OPTIONS "-idirafter;${CUDA_HEADER_DIR}")
endif()
trivet_precompile_headers(unit_tests <gmock/gmock.h>)
