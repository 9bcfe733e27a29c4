# When Trivet is cross-compiled: the tests of the CPU's kernels, which need only the runtime, to run in an emulator.
set(TRIVET_GTEST_SOURCE /usr/src/googletest CACHE PATH "GoogleTest's source, which is compiled for the other processor")
set(INSTALL_GTEST OFF)
add_subdirectory(${TRIVET_GTEST_SOURCE} googletest EXCLUDE_FROM_ALL)

set(names blend cpu_device interpreter product_kernels vector_loop)
list(TRANSFORM names REPLACE "(.+)" "../unit/\\1_test.cpp")
add_executable(kernel_tests ${names})
target_include_directories(kernel_tests PRIVATE ..)
# Emulated, their own loops would take minutes.
target_compile_options(kernel_tests PRIVATE -O1)
target_link_libraries(kernel_tests PRIVATE trivet_runtime trivet_internal gmock gtest_main)
add_test(NAME kernel_tests COMMAND kernel_tests)
