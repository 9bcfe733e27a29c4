# Builds an importable package in <build>/python, if there is a Python with nanobind.
if(NOT Python_EXECUTABLE AND EXISTS ${PROJECT_SOURCE_DIR}/.venv/bin/python)
  set(Python_EXECUTABLE ${PROJECT_SOURCE_DIR}/.venv/bin/python)
endif()
find_package(Python 3.10 COMPONENTS Interpreter Development.Module)
if(Python_FOUND)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
    OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_package(nanobind CONFIG QUIET)
endif()
if(NOT nanobind_FOUND)
  set(reason "found no Python 3.10 or later with its headers and nanobind")
  if(TRIVET_PYTHON_INSTALL_DIR)
    message(FATAL_ERROR "Cannot build the Python package: ${reason}")
  endif()
  message(STATUS "Not building the Python package: ${reason}")
  return()
endif()

set(package ${CMAKE_CURRENT_BINARY_DIR}/trivet)

nanobind_add_module(_native NB_STATIC NB_SUPPRESS_WARNINGS NOSTRIP bindings.cpp building.cpp)
target_link_libraries(_native PRIVATE trivet)
set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})

file(GLOB sources CONFIGURE_DEPENDS trivet/*.py trivet/*.pyi trivet/py.typed)
add_custom_command(OUTPUT copied.stamp DEPENDS ${sources} VERBATIM
  COMMAND ${CMAKE_COMMAND} -E make_directory ${package}
  COMMAND ${CMAKE_COMMAND} -E copy ${sources} ${package}
  COMMAND ${CMAKE_COMMAND} -E touch copied.stamp
  COMMENT "Copying the Python package")
add_custom_target(trivet_python ALL DEPENDS copied.stamp)
add_dependencies(trivet_python _native)

if(TRIVET_PYTHON_INSTALL_DIR)
  install(TARGETS _native LIBRARY DESTINATION ${TRIVET_PYTHON_INSTALL_DIR}/trivet)
  install(FILES ${sources} DESTINATION ${TRIVET_PYTHON_INSTALL_DIR}/trivet)
endif()
