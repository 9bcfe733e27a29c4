file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
# Apart from main(), for the fuzzer.
add_library(trivet_command_objects OBJECT ${sources})
target_include_directories(trivet_command_objects PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(trivet_command_objects PRIVATE trivet_internal)

add_executable(trivet_command main.cpp)
target_link_libraries(trivet_command PRIVATE trivet_command_objects trivet trivet_archive trivet_internal)
set_target_properties(trivet_command PROPERTIES OUTPUT_NAME trivet RUNTIME_OUTPUT_DIRECTORY ${home}/bin
  BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN/../lib)
include(views/views.cmake)
trivet_precompile_headers(trivet_command_objects)

file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
file(CREATE_LINK ../python/trivet/bin/trivet ${PROJECT_BINARY_DIR}/bin/trivet SYMBOLIC)
