# Layers, each of which includes only those above it: base, trace, stacks, process, the files here, hooks.

# What needs no hook and no global state, so that tests can link it. Sanitizers get another base/pages.cc.
shim_core_sources = files(
  'base/clock.cc',
  'base/lock.cc',
  'base/notice.cc',
  'base/symbols.cc',
  'base/system.cc',
  'base/text.cc',
  'process/identity.cc',
  'process/memory_sampler.cc',
  'process/messages.cc',
  'process/retire.cc',
  'process/role.cc',
  'process/settings.cc',
  'stacks/modules.cc',
  'stacks/python.cc',
  'stacks/python_code.cc',
  'stacks/sources.cc',
  'stacks/stack_builder.cc',
  'stacks/unwinder.cc',
  'trace/catalog.cc',
  'trace/encode.cc',
  'trace/ledger.cc',
  'trace/opening.cc',
  'trace/output.cc',
  'trace/recorder.cc',
  'trace/series.cc',
)

# The process's one tracer, and the way in to it.
shim_state_sources = files('context.cc', 'lifecycle.cc', 'record.cc')

shim_hook_sources = files(
  'hooks/autograd.cc',
  'hooks/borrowed.cc',
  'hooks/cpu_request.cc',
  'hooks/deleters.cc',
  'hooks/distributed.cc',
  'hooks/exit.cc',
  'hooks/heap.cc',
  'hooks/mapped.cc',
  'hooks/marks.cc',
  'hooks/raw.cc',
  'hooks/registry.cc',
  'hooks/reporter.cc',
  'hooks/storage_marks.cc',
  'hooks/torch_abi.cc',
  'personality.cc',
)

if host_machine.system() != 'linux' or host_machine.cpu_family() != 'x86_64'
  error('memtrace runs on x86-64 Linux only')
endif

# libunwind is loaded at run time, so only its header is needed.
if not cpp.has_header('libunwind.h')
  error('libunwind.h was not found: install libunwind-dev (Debian, Ubuntu) or libunwind-devel')
endif
shim_dependencies = [dependency('threads'), dependency('dl')]

shim_arguments = ['-ftls-model=initial-exec', '-fno-rtti', '-fno-plt', '-fno-threadsafe-statics', '-U_GLIBCXX_ASSERTIONS']

shim_core = static_library(
  'shim_core',
  shim_core_sources + ['base/pages.cc'],
  include_directories: root_include,
  cpp_args: shim_arguments,
  dependencies: shim_dependencies,
  gnu_symbol_visibility: 'inlineshidden',
)

# The system's libstdc++ would break conda's torch, so it is linked in and hidden. libgcc_s stays shared, or PyTorch's
# exceptions could not pass through the hooks.
libmemtrace = shared_library(
  'memtrace',
  shim_state_sources + shim_hook_sources + get_variable('cuda_sources', []),
  include_directories: root_include,
  cpp_args: shim_arguments + get_variable('cuda_args', []),
  dependencies: shim_dependencies + [cuda_headers],
  link_with: shim_core,
  link_args: [
    '-static-libstdc++',
    '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map',
    '-Wl,--wrap=__gxx_personality_v0',
    '-Wl,--gc-sections',
    '-Wl,-z,now',
    '-Wl,-z,nodelete',
  ],
  link_depends: 'exports.map',
  gnu_symbol_visibility: 'inlineshidden',
  install: true,
  install_dir: library_install_dir,
)
