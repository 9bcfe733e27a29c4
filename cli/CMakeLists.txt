file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(trivet_command ${sources})
target_link_libraries(trivet_command PRIVATE trivet trivet_archive trivet_internal)
set_target_properties(trivet_command PROPERTIES OUTPUT_NAME trivet RUNTIME_OUTPUT_DIRECTORY ${home}/bin
  BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN/../lib)
include(views/views.cmake)

file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
file(CREATE_LINK ../python/trivet/bin/trivet ${PROJECT_BINARY_DIR}/bin/trivet SYMBOLIC)
