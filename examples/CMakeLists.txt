add_executable(classify classify.cpp)
target_link_libraries(classify PRIVATE trivet)

add_executable(lean lean.cpp)
target_link_libraries(lean PRIVATE trivet_runtime_shared)

add_executable(pool serving/pool.cpp)
target_link_libraries(pool PRIVATE trivet_runtime_shared)

set_target_properties(classify lean pool PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
