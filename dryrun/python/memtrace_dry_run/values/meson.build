foreach name : [
  '__init__', 'hollow', 'host_operators', 'host_reads', 'host_use', 'made_up', 'on_host', 'operators', 'overload',
  'repeating', 'shadows', 'transfers', 'weights',
]
  python_side += import('fs').copyfile(
    name + '.py',
    install: true,
    install_dir: dry_run_install_dir / 'python/memtrace_dry_run/values',
  )
endforeach
