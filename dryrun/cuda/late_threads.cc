// Keeps a job that ends right after backward from aborting.
//
// A card's autograd thread lets go of a Python object after `backward` has returned, and needs the GIL for that. If the
// interpreter begins to shut down while the thread waits, CPython ends it with pthread_exit. That unwinds through a
// destructor, which aborts the process. A dry run must not fail for that, so the thread is parked, as CPython 3.14
// does.
#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <string_view>

namespace fake_cuda {
namespace {

bool IsLateAutogradThread() {
  std::array<char, 16> name{};
  pthread_getname_np(pthread_self(), name.data(), name.size());
  const auto is_initialized = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "Py_IsInitialized"));
  return std::string_view(name.data()).starts_with("pt_autograd") && is_initialized != nullptr && is_initialized() == 0;
}

}  // namespace
}  // namespace fake_cuda

extern "C" [[gnu::visibility("default")]] void pthread_exit(void* retval) {
  while (fake_cuda::IsLateAutogradThread()) pause();
  reinterpret_cast<decltype(&pthread_exit)>(dlsym(RTLD_NEXT, "pthread_exit"))(retval);
  std::abort();
}
