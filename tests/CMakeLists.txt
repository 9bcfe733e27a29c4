find_package(GTest REQUIRED)
include(GoogleTest)

file(GLOB sources CONFIGURE_DEPENDS unit/*.cpp)
add_executable(unit_tests ${sources})
target_include_directories(unit_tests PRIVATE .)
# Tests spend their time in the library; optimising them would only slow the build.
target_compile_options(unit_tests PRIVATE -O0)
target_link_libraries(unit_tests PRIVATE trivet_archive trivet_internal GTest::gmock GTest::gtest_main)
gtest_discover_tests(unit_tests DISCOVERY_MODE PRE_TEST)

# Apart from the others, since it replaces operator new.
add_executable(allocation_tests faults/allocation_test.cpp)
target_include_directories(allocation_tests PRIVATE .)
target_compile_options(allocation_tests PRIVATE -O0)
target_compile_definitions(allocation_tests PRIVATE TRIVET_STORED_ENGINES="${CMAKE_CURRENT_SOURCE_DIR}/stored/engines")
target_link_libraries(allocation_tests PRIVATE trivet_archive trivet_internal GTest::gmock GTest::gtest_main)
gtest_discover_tests(allocation_tests DISCOVERY_MODE PRE_TEST)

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
