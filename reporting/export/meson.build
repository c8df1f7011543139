reporting_sources += files(
  'export.cc',
  'export_command.cc',
  'folded.cc',
  'perfetto.cc',
  'pickle.cc',
  'snapshot.cc',
  'windowed.cc',
)
