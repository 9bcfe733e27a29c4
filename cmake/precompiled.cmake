# Most of a short source's compile time goes on the standard headers. A build with Clang has none precompiled,
# and so finds a missing #include.
function(trivet_precompile_headers target)
  # ccache cannot reuse Clang's.
  if(NOT CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    return()
  endif()
  target_precompile_headers(${target} PRIVATE <algorithm> <array> <chrono> <cmath> <filesystem> <functional> <map>
    <memory> <mutex> <numeric> <optional> <set> <span> <string> <unordered_map> <variant> <vector> <fmt/core.h> ${ARGN})
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    get_source_file_property(own_options ${source} COMPILE_OPTIONS)
    if(own_options)
      set_source_files_properties(${source} PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
    endif()
  endforeach()
endfunction()
