# The scripts share one scope, in this order.
page_files = files(
  'page/page.html',
  'page/page.css',
  'page/dom.js',
  'page/series.js',
  'page/plot.js',
  'page/timeline.js',
  'page/table.js',
  'page/layers.js',
  'page/flame.js',
  'page/moment.js',
  'page/segments.js',
  'page/summary.js',
  'page/overview.js',
  'page/explorer.js',
  'page/comparison.js',
  'page/main.js',
)

page_template = custom_target(
  'page_template',
  input: page_files,
  output: 'page_template.cc',
  command: [import('python').find_installation(), files('embed.py'), '@OUTPUT@', '@INPUT@'],
)


