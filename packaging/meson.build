# What is installed besides the library and the command, whose own targets say so.
header = files('../include/memtrace.h')

if get_option('wheel')
  # No file depends on Python's ABI, so one wheel serves every version.
  package_dir = import('python').find_installation(pure: true).get_install_dir() / 'memtrace'
  install_subdir(
    '../python/memtrace',
    install_dir: package_dir,
    strip_directory: true,
    exclude_directories: ['__pycache__', 'pytest_plugin/__pycache__'],
  )
  install_data(header, install_dir: package_dir / 'include')
else
  install_headers(header)
  import('pkgconfig').generate(
    name: 'memtrace',
    description: 'Marks for programs that memtrace traces',
    libraries: '-ldl',
    variables: {'preload': '${prefix}' / library_install_dir / 'libmemtrace.so'},
  )
endif

if get_option('bundle') != ''
  install_data(get_option('bundle') / 'libmemtrace-unwind.so', install_dir: library_install_dir)
  install_subdir(get_option('bundle') / 'licenses', install_dir: library_install_dir)
endif
