# From 0.17 on, vLLM compiles its kernels three times (AMX, AVX-512 and AVX2), against oneDNN from
# GitHub. This compiles them once, for AVX2, without oneDNN. vLLM then multiplies matrices with torch.
# It is appended to TorchConfig.cmake, which vLLM's build reads before it defines its kernels.
if(COMMAND _define_extension_target)
  return()
endif()

# This folder has no CMakeLists.txt, so nothing is fetched or built.
set(ENV{FETCHCONTENT_SOURCE_DIR_ONEDNN} "${CMAKE_CURRENT_LIST_DIR}")

# vLLM asks for gcc 12.3, but Debian 12's 12.2 compiles the AVX2 kernels.
if(CMAKE_CXX_COMPILER_VERSION VERSION_EQUAL 12.2)
  set(CMAKE_CXX_COMPILER_VERSION 12.3)
endif()

# CMake keeps the function that this one replaces, as _define_extension_target.
function(define_extension_target name)
  if(NOT name MATCHES "^_C(_AVX512|_AVX2)?$")
    _define_extension_target(${ARGV})
    return()
  endif()
  if(NOT TARGET kernels)
    # vLLM registers oneDNN's operators only where it sees AVX2.
    file(WRITE "${CMAKE_BINARY_DIR}/bindings.cpp"
      "#undef __AVX2__\n#include \"cpu/torch_bindings.cpp\"\n")
    set(sources ${VLLM_EXT_SRC} ${VLLM_EXT_SRC_AVX2})
    list(REMOVE_DUPLICATES sources)
    list(FILTER sources EXCLUDE REGEX "dnnl|torch_bindings")
    add_library(kernels OBJECT ${sources} "${CMAKE_BINARY_DIR}/bindings.cpp")
    set_target_properties(kernels PROPERTIES POSITION_INDEPENDENT_CODE ON)
    target_link_libraries(kernels PRIVATE torch)
    target_include_directories(kernels PRIVATE ${Python_INCLUDE_DIRS})
    target_compile_definitions(kernels PRIVATE
      TORCH_EXTENSION_NAME=_C Py_LIMITED_API=3 VLLM_STANDALONE_CPU_MRV2)
    # Each file includes all of torch, and most of the remaining time goes into optimising.
    target_precompile_headers(kernels PRIVATE <torch/all.h>)
    target_compile_options(kernels PRIVATE ${CXX_COMPILE_FLAGS_AVX2} -O1)
  endif()
  # vLLM picks one of the three names by the processor, so all three get the same objects.
  _define_extension_target(${name} DESTINATION vllm LANGUAGE CXX USE_SABI 3 WITH_SOABI
    SOURCES $<TARGET_OBJECTS:kernels> LIBRARIES ${OPEN_MP})
endfunction()
