# A stand-in for the CUDA driver, runtime, cuBLAS, CUPTI and NVML, on which PyTorch's own allocator runs without a GPU.
# scripts/with-fake-gpu loads it. It is never installed.
if not cuda_headers.found()
  message('The stand-in GPU is not built, and tests on it are skipped: it needs the CUDA headers')
  subdir_done()
endif

fake = {'include_directories': root_include, 'dependencies': [cuda_headers, dependency('dl'), dependency('threads')]}

fake_driver = shared_library(
  'cuda',
  'driver_device.cc',
  'driver_memory.cc',
  'driver_stubs.cc',
  'machine.cc',
  soversion: '1',
  kwargs: fake,
)
fake_libraries = [
  shared_library('nvidia-ml', 'nvml.cc', soversion: '1', link_with: fake_driver, kwargs: fake),
  shared_library('cudart-fake', 'runtime.cc', 'runtime_stubs.cc', 'runtime_versions.cc', link_with: fake_driver, kwargs: fake),
  shared_library('cublas-fake', 'cublas.cc', link_with: fake_driver, kwargs: fake),
  shared_library('cupti-fake', 'cupti.cc', 'cupti_stubs.cc', link_with: fake_driver, kwargs: fake),
]
fake_libraries += shared_module('extension', 'extension.c', link_with: fake_driver, kwargs: fake)
# Only compiled: one file is all assertions, and the other is in no library of this build.
static_library('abi-check', 'abi_check.cc', '../../cuda/cupti_absent.cc', kwargs: fake)
alias_target('fake-gpu', fake_libraries)
