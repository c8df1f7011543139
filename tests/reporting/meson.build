reporting_test_sources = files(
  'cards_test.cc',
  'explain_test.cc',
  'growth_test.cc',
  'gate_test.cc',
  'regions_test.cc',
  'text_test.cc',
  'trace_builder.cc',
)

test(
  'reporting',
  executable('reporting_test', reporting_test_sources, dependencies: [reporting, gtest, gmock]),
  timeout: 300,
)
