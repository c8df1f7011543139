# A stand-in for the CUDA libraries, on which PyTorch's own allocator runs without a GPU.
if not cuda_headers.found()
  message('Dry runs are not built, and tests on the stand-in GPU are skipped: they need the CUDA headers')
  subdir_done()
endif

stand_in = {'include_directories': root_include, 'dependencies': [cuda_headers, dependency('dl'), dependency('threads')]}

stand_in_driver = shared_library(
  'cuda',
  'cuda/driver_device.cc',
  'cuda/driver_memory.cc',
  'cuda/driver_stubs.cc',
  'cuda/machine.cc',
  soversion: '1',
  kwargs: stand_in,
)
stand_in += {'link_with': stand_in_driver}
stand_in_libraries = [
  shared_library('nvidia-ml', 'cuda/nvml.cc', soversion: '1', kwargs: stand_in),
  shared_library('cudart-fake', 'cuda/runtime.cc', 'cuda/runtime_stubs.cc', 'cuda/runtime_versions.cc', kwargs: stand_in),
  shared_library('cublas-fake', 'cuda/cublas.cc', kwargs: stand_in),
  shared_library('cupti-fake', 'cuda/cupti.cc', 'cuda/cupti_stubs.cc', kwargs: stand_in),
]
