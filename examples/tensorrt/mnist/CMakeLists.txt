# A project of its own, against an installed Trivet:
#   cmake -S examples/tensorrt/mnist -B mnist-build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build mnist-build
cmake_minimum_required(VERSION 3.18)
project(mnist CXX)

find_package(Trivet REQUIRED)
find_package(CUDAToolkit QUIET)

foreach(program version7 version10)
  add_executable(${program} ${program}.cpp)
  set_target_properties(${program} PROPERTIES CXX_STANDARD 11)
  target_link_libraries(${program} PRIVATE Trivet::nvinfer)
  if(TARGET CUDA::cudart_static)
    target_link_libraries(${program} PRIVATE CUDA::cudart_static)
    target_compile_definitions(${program} PRIVATE HAVE_CUDA)
  endif()
endforeach()
