# Loops that must vectorise. Without contraction the interpreter rounds alike on every processor.
set_source_files_properties(loop/lanes.cpp loop/lane_formats.cpp loop/byte_lanes.cpp PROPERTIES
  COMPILE_OPTIONS "-O3;-fno-math-errno;-fno-trapping-math;-ffp-contract=off")

# The kernels, once for each instruction set. The two for x86-64 are empty elsewhere.
# Tuned for no processor in particular, GCC spills addresses to vector registers, where they queue behind the products.
set(tuning -mtune=skylake-avx512 -mprefer-vector-width=512)
set(kernel_options -O2 -ffp-contract=fast -fno-math-errno)
set_source_files_properties(cpu/runtime/kernels_baseline.cpp PROPERTIES COMPILE_OPTIONS "${kernel_options}")
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  set_source_files_properties(cpu/runtime/kernels_avx2.cpp PROPERTIES COMPILE_OPTIONS "${kernel_options};${tuning};-mavx2;-mfma")
  set_source_files_properties(cpu/runtime/kernels_avx512.cpp PROPERTIES
    COMPILE_OPTIONS "${kernel_options};${tuning};-mavx512f;-mavx512bw;-mavx512dq;-mavx512vl;-mfma")
endif()

# Those for 8-bit integers give the same bits everywhere, so they fuse no multiplication with an addition.
function(trivet_integer_kernels name)
  set(options -O2 -ffp-contract=off ${ARGN})
  set_source_files_properties(cpu/runtime/integer_kernels_${name}.cpp PROPERTIES COMPILE_OPTIONS "${options}")
endfunction()
trivet_integer_kernels(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  trivet_integer_kernels(avx2 ${tuning} -mavx2)
  trivet_integer_kernels(avx_vnni ${tuning} -mavx2 -mavxvnni)
  trivet_integer_kernels(avx512 ${tuning} -mavx512f -mavx512bw -mavx512vl)
  trivet_integer_kernels(avx512_vnni ${tuning} -mavx512f -mavx512bw -mavx512vl -mavx512vnni)
endif()
