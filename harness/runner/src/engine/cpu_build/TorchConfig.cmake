# Stands in for torch's own CMake package, which demands a CUDA toolkit when torch comes from PyPI.
# The CPU kernels need only torch's headers and two of its libraries.
execute_process(
  COMMAND "${VLLM_PYTHON_EXECUTABLE}" -c
          "import torch; print(torch.__path__[0], int(torch.compiled_with_cxx11_abi()), sep=';')"
  OUTPUT_VARIABLE torch_answer
  OUTPUT_STRIP_TRAILING_WHITESPACE
  COMMAND_ERROR_IS_FATAL ANY)
list(GET torch_answer 0 torch_folder)
list(GET torch_answer 1 torch_abi)

if(NOT TARGET torch)
  add_library(torch INTERFACE IMPORTED)
  target_include_directories(torch INTERFACE
    "${torch_folder}/include" "${torch_folder}/include/torch/csrc/api/include")
  target_link_libraries(torch INTERFACE
    "${torch_folder}/lib/libtorch_cpu.so" "${torch_folder}/lib/libc10.so")
  target_compile_definitions(torch INTERFACE
    "_GLIBCXX_USE_CXX11_ABI=${torch_abi}" VLLM_NUMA_DISABLED)
endif()

# With NUMA disabled above, libnuma and its headers are not needed.
if(NOT TARGET numa)
  add_library(numa INTERFACE IMPORTED)
endif()
