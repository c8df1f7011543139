reporting_dependencies = [
  dependency('absl_flat_hash_map', include_type: 'system'),
  dependency('absl_flat_hash_set', include_type: 'system'),
  dependency('absl_statusor', include_type: 'system'),
  dependency('absl_str_format', include_type: 'system'),
  dependency('absl_strings', include_type: 'system'),
  dependency('nlohmann_json', include_type: 'system'),
  dependency('threads'),
  dependency('zlib'),
]

reporting_sources = files(
  'analyses/analysis_list.cc',
  'analyses/regions.cc',
  'analyses/span_tracker.cc',
  'commands/command.cc',
  'commands/command_list.cc',
  'commands/doctor_command.cc',
  'commands/lib_command.cc',
  'commands/preload.cc',
  'commands/spans_command.cc',
  'doctor/examination.cc',
  'doctor/probe.cc',
  'explain/advice.cc',
  'explain/call_tree.cc',
  'explain/categorizer.cc',
  'explain/category_timeline.cc',
  'explain/code_roles.cc',
  'explain/explainer.cc',
  'explain/kept_graphs.cc',
  'explain/layers.cc',
  'explain/leaks.cc',
  'explain/loop_choice.cc',
  'explain/loops.cc',
  'explain/mapped_parameters.cc',
  'explain/memory_samples.cc',
  'explain/outside_tensors.cc',
  'explain/piling.cc',
  'explain/step_clock.cc',
  'explain/survivors.cc',
  'explain/trend.cc',
  'explain/wording.cc',
  'model/report.cc',
  'model/site.cc',
  'sites/grouping.cc',
  'util/files.cc',
  'util/terminal.cc',
  'util/text.cc',
  'views/region_view.cc',
)

reporting_arguments = [
  # Aggregates are initialised by their leading or named fields, and the rest keep their defaults.
  '-Wno-missing-field-initializers',
]

# GCC 12 sees overlaps that cannot happen in std::string's own code.
if cpp.get_id() == 'gcc' and cpp.version().version_compare('<13')
  reporting_arguments += '-Wno-restrict'
endif

# Apart from the rest, so that only one file's compile command depends on where things are installed.
bin_to_lib = get_option('wheel') ? '../lib/memtrace' : import('fs').relative_to(
  get_option('prefix') / library_install_dir,
  get_option('prefix') / get_option('bindir'),
)
library_path = static_library(
  'library_path',
  'commands/library_path.cc',
  cpp_args: f'-DMEMTRACE_BIN_TO_LIB="@bin_to_lib@"',
  include_directories: root_include,
  dependencies: reporting_dependencies,
)

reporting_library = static_library(
  'reporting',
  reporting_sources,
  cpp_args: reporting_arguments,
  link_with: library_path,
  include_directories: root_include,
  dependencies: reporting_dependencies,
)

reporting = declare_dependency(
  link_with: reporting_library,
  compile_args: reporting_arguments,
  include_directories: root_include,
  dependencies: reporting_dependencies,
)

memtrace_command = executable(
  'memtrace',
  'main.cc',
  dependencies: reporting,
  link_args: get_option('prefer_static') ? '-static-libstdc++' : [],
  install: true,
)
