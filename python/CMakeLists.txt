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

file(GLOB bindings CONFIGURE_DEPENDS *.cpp)
nanobind_add_module(_native NB_STATIC NB_SUPPRESS_WARNINGS NOSTRIP ${bindings})
target_link_libraries(_native PRIVATE trivet)
set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${home}
  BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN/lib)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} trivet/*.py trivet/*.pyi trivet/py.typed)
foreach(source IN LISTS sources)
  add_custom_command(OUTPUT ${source} DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/${source} VERBATIM
    COMMAND ${CMAKE_COMMAND} -E copy ${CMAKE_CURRENT_SOURCE_DIR}/${source} ${source})
  list(APPEND copies ${CMAKE_CURRENT_BINARY_DIR}/${source})
endforeach()
add_custom_target(trivet_python ALL DEPENDS ${copies})
add_dependencies(trivet_python _native trivet_installation)

if(TRIVET_PYTHON_INSTALL_DIR)
  install(TARGETS _native LIBRARY DESTINATION ${TRIVET_PYTHON_INSTALL_DIR}/trivet)
  install(DIRECTORY trivet DESTINATION ${TRIVET_PYTHON_INSTALL_DIR} PATTERN __pycache__ EXCLUDE)
endif()
