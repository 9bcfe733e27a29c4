cmake_minimum_required(VERSION 3.22)

file(STRINGS include/trivet/version.h version_line REGEX "kVersion")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_line}")
project(Trivet VERSION ${version} LANGUAGES CXX)

option(TRIVET_TESTS "Build the unit tests and the examples" ${PROJECT_IS_TOP_LEVEL})
option(TRIVET_FUZZ "Build only the fuzzers and the unit tests, with sanitizers; needs Clang" OFF)
option(TRIVET_WERROR "Treat warnings as errors" OFF)
set(TRIVET_PYTHON_INSTALL_DIR "" CACHE STRING "The site-packages folder that the Python package is installed into")

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_SLOPPINESS=pch_defines,time_macros ${CCACHE})
endif()

include(cmake/dependencies.cmake)
include(cmake/precompiled.cmake)

# What the library's own code, its faces and its unit tests are compiled with.
add_library(trivet_internal INTERFACE)
target_include_directories(trivet_internal INTERFACE src)
target_link_libraries(trivet_internal INTERFACE trivet_dependencies)
target_compile_options(trivet_internal INTERFACE
  -Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare $<$<BOOL:${TRIVET_WERROR}>:-Werror>)

# An installation, with bin/, include/ and lib/, that is also the Python package. It works wherever it is copied to.
set(home ${PROJECT_BINARY_DIR}/python/trivet)
set(soversion ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

if(TRIVET_FUZZ)
  include(cmake/fuzz.cmake)
  return()
endif()

add_subdirectory(src)
add_subdirectory(cli)
include(cmake/install.cmake)
if(NOT CMAKE_CROSSCOMPILING OR TRIVET_PYTHON_INSTALL_DIR)
  add_subdirectory(python)
endif()

if(TRIVET_TESTS AND CMAKE_CROSSCOMPILING)
  enable_testing()
  add_subdirectory(tests/arm)
elseif(TRIVET_TESTS)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()
