# What only the tests need beside the stand-in GPU of dryrun/.
if not cuda_headers.found()
  subdir_done()
endif

extension = shared_module('extension', 'extension.c', kwargs: stand_in)
# Only compiled: one file is all assertions, and the other is in no library of this build.
static_library('abi-check', 'abi_check.cc', '../../cuda/cupti_absent.cc', kwargs: stand_in)
alias_target('fake-gpu', stand_in_libraries, extension)
