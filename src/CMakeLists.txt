function(trivet_add_library name)
  add_library(${name} ${ARGN})
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR}/include)
  target_compile_features(${name} PUBLIC cxx_std_20)
  target_link_libraries(${name} PRIVATE trivet_internal)
endfunction()

# Compiled once, for all three libraries.
file(GLOB sources CONFIGURE_DEPENDS
  base/*.cpp shape/*.cpp loop/*.cpp plan/*.cpp formats/*.cpp runtime/*.cpp cpu/runtime/*.cpp cuda/runtime/*.cpp
  api/runtime/*.cpp)
trivet_add_library(trivet_runtime_objects OBJECT ${sources})
set(runtime $<TARGET_OBJECTS:trivet_runtime_objects>)

# Loads, refits and runs engines.
trivet_add_library(trivet_lean_objects OBJECT api/lean/plugins.cpp api/lean/rebuild.cpp)
trivet_add_library(trivet_runtime STATIC ${runtime} $<TARGET_OBJECTS:trivet_lean_objects>)
trivet_add_library(trivet_runtime_shared SHARED ${runtime} $<TARGET_OBJECTS:trivet_lean_objects>)
set_target_properties(trivet_runtime_shared PROPERTIES OUTPUT_NAME trivet_runtime)

# Builds them too, and has the TensorRT interface. It is shared, so that a process has one registry of plugins.
file(GLOB sources CONFIGURE_DEPENDS
  graph/*.cpp ops/*.cpp network/*.cpp onnx/*.cpp passes/*.cpp lower/*.cpp cpu/tactics/*.cpp cuda/tactics/*.cpp
  cuda/jit/*.cpp builder/*.cpp builder/*/*.cpp api/*.cpp layers/*.cpp plugins/*.cpp tensorrt/*.cpp tensorrt/*/*.cpp)
trivet_add_library(trivet_builder_objects OBJECT ${sources})
trivet_add_library(trivet SHARED ${runtime} $<TARGET_OBJECTS:trivet_builder_objects>)
target_link_options(trivet PRIVATE LINKER:-Bsymbolic-functions)

set(exports ${CMAKE_CURRENT_SOURCE_DIR}/api/exports.map)
foreach(library trivet trivet_runtime_shared)
  target_link_options(${library} PRIVATE LINKER:--version-script=${exports} LINKER:--no-undefined)
  set_target_properties(${library} PROPERTIES
    LINK_DEPENDS ${exports} SOVERSION ${soversion} LIBRARY_OUTPUT_DIRECTORY ${home}/lib)
endforeach()

# Those export only the public API. The unit tests link this instead, and the command takes from it helpers that
# keep no state.
trivet_add_library(trivet_archive STATIC ${runtime} $<TARGET_OBJECTS:trivet_builder_objects>)

# The names that find_package(Trivet) gives, for projects that use add_subdirectory.
add_library(Trivet::trivet ALIAS trivet)
add_library(Trivet::runtime ALIAS trivet_runtime_shared)
add_library(Trivet::nvinfer INTERFACE IMPORTED GLOBAL)
target_include_directories(Trivet::nvinfer INTERFACE ${PROJECT_SOURCE_DIR}/include/trivet/tensorrt)
target_link_libraries(Trivet::nvinfer INTERFACE trivet)

# They scan every weight, in loops that must vectorise.
set_source_files_properties(base/dtype.cpp passes/magnitudes.cpp PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")

# NVTX is a header of the CUDA toolkit. Without it, steps have no ranges.
find_path(NVTX_HEADER_DIR nvtx3/nvToolsExt.h HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES include)
if(NVTX_HEADER_DIR)
  set_source_files_properties(runtime/nvtx.cpp PROPERTIES COMPILE_OPTIONS "-idirafter;${NVTX_HEADER_DIR}")
endif()

include(cpu/runtime/instruction_sets.cmake OPTIONAL)
include(cuda/kernels/embed.cmake OPTIONAL)

# It defines a macro before it includes fmt.
set_source_files_properties(base/text.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
trivet_precompile_headers(trivet_runtime_objects)
trivet_precompile_headers(trivet_builder_objects)
