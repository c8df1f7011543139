gtest = dependency('gtest', main: true)
gmock = dependency('gmock')

subdir('shim')
subdir('reporting')
subdir('fuzz')
subdir('fake_cuda')
