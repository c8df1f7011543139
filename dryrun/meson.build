# What a dry run loads into the job: a stand-in for the CUDA libraries, on which PyTorch's own allocator runs without a
# GPU. The build folder has the same layout as the installed one.
if not cuda_headers.found()
  message('Dry runs are not built, and tests on the stand-in GPU are skipped: they need the CUDA headers')
  subdir_done()
endif

dry_run_install_dir = library_install_dir / 'memtrace-dry-run'
stand_in = {'include_directories': root_include, 'dependencies': [cuda_headers, dependency('dl'), dependency('threads')]}
shipped = {
  'link_args': ['-static-libstdc++', '-Wl,--gc-sections', '-Wl,--version-script=' + meson.current_source_dir() / 'cuda/exports.map'],
  'link_depends': 'cuda/exports.map',
  'install': true,
  'install_rpath': '$ORIGIN',
  'install_dir': dry_run_install_dir,
}

# Not by `soversion`, which would add symbolic links, and a wheel cannot hold those.
stand_in_driver = shared_library(
  'cuda',
  'cuda/capture.cc',
  'cuda/driver_device.cc',
  'cuda/driver_kernels.cc',
  'cuda/driver_memory.cc',
  'cuda/driver_stubs.cc',
  'cuda/estimates.cc',
  'cuda/launch_queue.cc',
  'cuda/listener.cc',
  'cuda/machine.cc',
  'cuda/sharing.cc',
  name_suffix: 'so.1',
  kwargs: stand_in + shipped,
)
stand_in += {'link_with': stand_in_driver}
stand_in_libraries = [shared_library('nvidia-ml', 'cuda/nvml.cc', name_suffix: 'so.1', kwargs: stand_in + shipped)]
stand_in_libraries += executable(
  'nvidia-smi',
  'cuda/nvidia_smi.cc',
  kwargs: stand_in + shipped + {'link_with': stand_in_libraries[0]},
)
foreach name, sources : {
  'cublas': ['cuda/cublas.cc', 'cuda/cufft.cc', 'cuda/cusolver.cc', 'cuda/cusparse.cc'],
  'cudart': [
    'cuda/host_memory.cc', 'cuda/late_threads.cc', 'cuda/quick_exit.cc', 'cuda/runtime.cc', 'cuda/runtime_stubs.cc',
    'cuda/runtime_versions.cc',
  ],
  'cupti': ['cuda/cupti.cc', 'cuda/cupti_stubs.cc'],
  'cudnn': ['cuda/cudnn.cc', 'cuda/cudnn_rnn.cc', 'cuda/cudnn_workspace.cc', 'cuda/nccl.cc', 'cuda/nccl_buffers.cc', 'cuda/unsupported.cc'],
}
  stand_in_libraries += shared_library(name + '-fake', sources, kwargs: stand_in + shipped)
endforeach

# Diverts the job's writes. It is preloaded into every process, so it brings no C++ runtime either.
subdir('files')
diverter = shared_library(
  'memtrace-divert',
  diverter_sources,
  link_with: dry_run_rules,
  include_directories: root_include,
  dependencies: [dependency('dl'), dependency('threads')],
  cpp_args: '-U_FORTIFY_SOURCE',
  link_args: ['-static-libstdc++', '-Wl,--gc-sections', '-Wl,--version-script=' + meson.current_source_dir() / 'files/exports.map'],
  link_depends: 'files/exports.map',
  install: true,
  install_dir: dry_run_install_dir,
)

cards = []
foreach name : ['cards.json', 'estimates.json']
  cards += import('fs').copyfile(name, install: true, install_dir: dry_run_install_dir)
endforeach
subdir('python')
alias_target('dry-run', stand_in_libraries, diverter, cards, python_side)
