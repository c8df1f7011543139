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
  'analyses/build_report.cc',
  'analyses/card_advice.cc',
  'analyses/cards.cc',
  'analyses/holding.cc',
  'analyses/host_level.cc',
  'analyses/host_peaks.cc',
  'analyses/hosts.cc',
  'analyses/ooms.cc',
  'analyses/outline.cc',
  'analyses/peaks.cc',
  'analyses/ranks.cc',
  'analyses/regions.cc',
  'analyses/segment_map.cc',
  'analyses/span_tracker.cc',
  'analyses/verdict.cc',
  'commands/check_command.cc',
  'commands/child_process.cc',
  'commands/command.cc',
  'commands/command_list.cc',
  'commands/comparing.cc',
  'commands/diff_command.cc',
  'commands/doctor_command.cc',
  'commands/lib_command.cc',
  'commands/preload.cc',
  'commands/reading.cc',
  'commands/report_command.cc',
  'commands/run_command.cc',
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
  'gate/baseline.cc',
  'gate/comparison.cc',
  'gate/github_view.cc',
  'gate/json_input.cc',
  'gate/json_view.cc',
  'gate/judge.cc',
  'gate/junit_view.cc',
  'gate/markdown_view.cc',
  'gate/measurement.cc',
  'gate/policy.cc',
  'gate/saved_report.cc',
  'gate/site_changes.cc',
  'gate/text_view.cc',
  'gate/wording.cc',
  'model/report.cc',
  'model/site.cc',
  'read/json_scanner.cc',
  'read/launches.cc',
  'read/row_reader.cc',
  'read/run.cc',
  'read/trace_header.cc',
  'replay/block_sums.cc',
  'replay/definition_rows.cc',
  'replay/lifetimes.cc',
  'replay/live_blocks.cc',
  'replay/opening.cc',
  'replay/process_state.cc',
  'replay/replay.cc',
  'replay/row_player.cc',
  'sites/elf_symbols.cc',
  'sites/grouping.cc',
  'sites/own_code.cc',
  'sites/rule_use.cc',
  'sites/sites.cc',
  'util/envelope.cc',
  'util/files.cc',
  'util/parallel.cc',
  'util/progress.cc',
  'util/terminal.cc',
  'util/text.cc',
  'views/card_view.cc',
  'views/explanation_view.cc',
  'views/json_report.cc',
  'views/process_tables.cc',
  'views/region_view.cc',
  'views/step_spans.cc',
  'views/text_report.cc',
  'views/text_tables.cc',
  'views/text_timeline.cc',
)

subdir('export')
subdir('html')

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
