# Completes the installation in ${home}, to which the libraries are built, and installs it.
include(CMakePackageConfigHelpers)

file(GLOB_RECURSE headers CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} include/*.h)
foreach(header IN LISTS headers)
  add_custom_command(OUTPUT ${home}/${header} DEPENDS ${PROJECT_SOURCE_DIR}/${header} VERBATIM
    COMMAND ${CMAKE_COMMAND} -E copy ${PROJECT_SOURCE_DIR}/${header} ${home}/${header})
endforeach()
list(TRANSFORM headers PREPEND ${home}/)
add_custom_target(trivet_installation ALL DEPENDS ${headers})
add_dependencies(trivet_installation trivet_command trivet_runtime_shared)

configure_file(cmake/TrivetConfig.cmake.in ${home}/lib/cmake/Trivet/TrivetConfig.cmake @ONLY)
write_basic_package_version_file(${home}/lib/cmake/Trivet/TrivetConfigVersion.cmake COMPATIBILITY SameMinorVersion)

function(trivet_describe name library headers description)
  configure_file(cmake/trivet.pc.in ${home}/lib/pkgconfig/${name}.pc @ONLY)
endfunction()
trivet_describe(trivet trivet include "Compiles ONNX models into engines, and runs them")
trivet_describe(trivet-runtime trivet_runtime include "Loads, refits and runs Trivet's engines")
trivet_describe(trivet-nvinfer trivet include/trivet/tensorrt "TensorRT's interface, on Trivet")

# The Python packages that `trivet shim` copies, and the metadata that tells installers that they are there.
file(STRINGS include/trivet/tensorrt/NvInferVersion.h lines REGEX "NV_TENSORRT_(MAJOR|MINOR|PATCH|BUILD) [0-9]")
string(REGEX MATCHALL "[0-9]+" numbers "${lines}")
list(JOIN numbers . tensorrt_version)
function(trivet_shim_distribution name)
  set(folder ${home}/share/trivet/shim)
  set(info ${name}-${tensorrt_version}.dist-info)
  set(record "${info}/INSTALLER,,\n${info}/METADATA,,\n${info}/RECORD,,\n")
  foreach(package IN LISTS ARGN)
    configure_file(python/shim.py ${folder}/${package}/__init__.py COPYONLY)
    string(APPEND record "${package}/__init__.py,,\n")
  endforeach()
  file(WRITE ${folder}/${info}/RECORD "${record}")
  file(WRITE ${folder}/${info}/INSTALLER "trivet\n")
  file(WRITE ${folder}/${info}/METADATA "Metadata-Version: 2.1\nName: ${name}\nVersion: ${tensorrt_version}\n"
    "Summary: Trivet under TensorRT's name. Written by `trivet shim`.\n")
endfunction()
trivet_shim_distribution(tensorrt tensorrt tensorrt_bindings tensorrt_dispatch tensorrt_lean)
trivet_shim_distribution(tensorrt_cu12)
trivet_shim_distribution(tensorrt_cu13)

set(scripts ${home}/share/trivet/scripts/tracer.py ${home}/share/trivet/scripts/profiler.py)
foreach(script IN LISTS scripts)
  configure_file(python/trtexec_script.py ${script} COPYONLY)
endforeach()

set(destination .)
if(TRIVET_PYTHON_INSTALL_DIR)
  set(destination ${TRIVET_PYTHON_INSTALL_DIR}/trivet)
endif()
if(SKBUILD)
  # A wheel cannot hold links.
  set(namelink NAMELINK_SKIP)
endif()
install(TARGETS trivet_command RUNTIME DESTINATION ${destination}/bin)
install(TARGETS trivet trivet_runtime_shared LIBRARY DESTINATION ${destination}/lib ${namelink})
install(DIRECTORY ${home}/lib/cmake ${home}/lib/pkgconfig DESTINATION ${destination}/lib)
install(DIRECTORY include ${home}/share DESTINATION ${destination} PATTERN scripts EXCLUDE)
install(PROGRAMS ${scripts} DESTINATION ${destination}/share/trivet/scripts)

# The prefix gets links into the package, since a process could load both of two copies of the library.
if(TRIVET_PYTHON_INSTALL_DIR AND NOT SKBUILD)
  install(CODE "set(package [[${destination}]])")
  install(CODE [[
    get_filename_component(prefix "${CMAKE_INSTALL_PREFIX}" ABSOLUTE)
    get_filename_component(package "${package}" ABSOLUTE BASE_DIR "${prefix}")
    set(names bin/trivet include/trivet lib/cmake/Trivet
      lib/pkgconfig/trivet.pc lib/pkgconfig/trivet-runtime.pc lib/pkgconfig/trivet-nvinfer.pc
      lib/$<TARGET_FILE_NAME:trivet> lib/$<TARGET_FILE_NAME:trivet_runtime_shared>
      lib/libtrivet.so lib/libtrivet_runtime.so)
    foreach(name IN LISTS names)
      get_filename_component(folder "$ENV{DESTDIR}${prefix}/${name}" DIRECTORY)
      file(MAKE_DIRECTORY "${folder}")
      file(REAL_PATH "${folder}" folder)
      file(REAL_PATH "$ENV{DESTDIR}${package}/${name}" target)
      file(RELATIVE_PATH target "${folder}" "${target}")
      file(REMOVE_RECURSE "$ENV{DESTDIR}${prefix}/${name}")
      file(CREATE_LINK "${target}" "$ENV{DESTDIR}${prefix}/${name}" SYMBOLIC)
      list(APPEND CMAKE_INSTALL_MANIFEST_FILES "${prefix}/${name}")
    endforeach()
  ]])
endif()
