#include "dryrun/files/overlay.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cstring>

#include "dryrun/files/settings.h"

namespace memtrace::dry_run {
namespace {

using std::string_view;

constexpr int kMostLinks = 40;  // as in the kernel

bool Within(string_view path, string_view folder) {
  return !folder.empty() && path.starts_with(folder) && (path.size() == folder.size() || path[folder.size()] == '/');
}

// People keep checkpoints in /dev/shm. Shared memory proper is opened inside libc, where no hook sees it.
bool IsTheKernels(string_view path) {
  return (path.starts_with("/dev/") && !Within(path, "/dev/shm")) || Within(path, "/proc") || Within(path, "/sys");
}

bool IsOurs(string_view path) {
  const Settings& settings = GetSettings();
  return Within(path, settings.scratch) || Within(path, settings.trace) || Within(path, settings.kernels);
}

mode_t TypeOf(const char* path) {
  struct stat status;
  return syscall(SYS_newfstatat, AT_FDCWD, path, &status, AT_SYMLINK_NOFOLLOW) == 0 ? status.st_mode & S_IFMT : 0;
}

int Open(const char* path, int flags, mode_t mode = 0) {
  return static_cast<int>(syscall(SYS_openat, AT_FDCWD, path, flags | O_CLOEXEC, mode));
}

Path LinkTarget(const char* path) {
  std::array<char, PATH_MAX> text;
  const auto size = syscall(SYS_readlinkat, AT_FDCWD, path, text.data(), text.size());
  return Path({text.data(), static_cast<std::size_t>(std::max(size, 0L))});
}

Path WithNumber(string_view stem, long number) {
  std::array<char, 24> digits;
  return Path(stem).Append({digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr});
}

Path PathOf(int folder) {
  if (folder != AT_FDCWD) return LinkTarget(WithNumber("/proc/self/fd/", folder).c_str());
  std::array<char, PATH_MAX> text;
  return Path(syscall(SYS_getcwd, text.data(), text.size()) > 0 ? text.data() : "");
}

Path MarkerOf(string_view upper) {
  const std::size_t name = upper.rfind('/') + 1;
  return Path(upper.substr(0, name)).Append(kMarkerPrefix).Append(upper.substr(name));
}

template <typename Visit>
void ForEachEntry(const char* path, Visit visit) {
  const int folder = Open(path, O_RDONLY | O_DIRECTORY);
  if (folder < 0) return;
  alignas(dirent64) std::array<char, 4096> buffer;
  for (long size = 0; (size = syscall(SYS_getdents64, folder, buffer.data(), buffer.size())) > 0;) {
    for (long at = 0; at < size;) {
      const auto* entry = reinterpret_cast<const dirent64*>(buffer.data() + at);
      visit(entry->d_name, entry->d_type);
      at += entry->d_reclen;
    }
  }
  close(folder);
}

// Under another name until it is whole, since several processes can want the same file.
int CopyFile(const char* from, const char* to) {
  const int source = Open(from, O_RDONLY);
  if (source < 0) return -1;
  struct stat status {};
  syscall(SYS_fstat, source, &status);
  const Path partial = WithNumber(Path(GetSettings().scratch).Append("/copy-").view(), syscall(SYS_gettid));
  const int copy = Open(partial.c_str(), O_WRONLY | O_CREAT | O_TRUNC, (status.st_mode & 0777) | S_IWUSR);
  ssize_t sent = copy < 0 ? -1 : 1;
  while (sent > 0) sent = sendfile(copy, source, nullptr, std::size_t{1} << 30);
  const bool whole = sent == 0 && (syscall(SYS_link, partial.c_str(), to) == 0 || errno == EEXIST);
  const int error = errno;
  close(source);
  close(copy);
  syscall(SYS_unlink, partial.c_str());
  errno = error;
  return whole ? 0 : -1;
}

}  // namespace

Path& Path::Append(string_view text) {
  const std::size_t count = std::min(text.size(), text_.size() - 1 - size_);
  std::memmove(text_.data() + size_, text.data(), count);
  Cut(size_ + count);
  return *this;
}

string_view AsTheJobSeesIt(string_view path) {
  const string_view upper = GetSettings().upper;
  return !Within(path, upper) ? path : path == upper ? "/" : path.substr(upper.size());
}

Place::Place(int folder, const char* path, bool follow) : given_(path), upper_(GetSettings().upper) {
  const int error = errno;
  passes_ = GetSettings().scratch.empty() || path == nullptr || *path == '\0';
  if (!passes_) {
    Path whole = *path == '/' ? Path() : PathOf(folder);
    // A closed descriptor or a removed folder: the kernel will say so.
    passes_ = *path != '/' && !whole.view().starts_with('/');
    if (!passes_) Walk(whole.Append("/").Append(path).view(), follow);
  }
  errno = error;
}

void Place::Walk(string_view start, bool follow) {
  const std::size_t root = GetSettings().upper.size();
  Path rest(start);
  // Each pass walks from the root. A symbolic link or ".." rewrites the path and starts another.
  for (int links = 0; links <= kMostLinks;) {
    upper_.Cut(root);
    upper_type_ = real_type_ = S_IFDIR;
    has_parent_ = true;
    passes_ = false;
    string_view left = rest.view();
    Path next;
    while (next.view().empty()) {
      left.remove_prefix(std::min(left.find_first_not_of('/'), left.size()));
      if (left.empty()) return;
      const string_view name = left.substr(0, left.find('/'));
      left.remove_prefix(name.size());
      if (name == ".") continue;
      const string_view parent = upper_.view().substr(root);
      has_parent_ = type() == S_IFDIR;
      if (name == ".." && has_parent_) {
        next.Append(parent.substr(0, parent.rfind('/'))).Append("/").Append(left);
        break;
      }
      const bool parent_in_upper = upper_type_ == S_IFDIR;
      const bool parent_shows = has_parent_ && real_shows();
      upper_.Append("/").Append(name);
      if (real() == GetSettings().upper) {
        plain_ = false;
        next.Append("/").Append(left);
        break;
      }
      passes_ = IsOurs(real());
      if (IsTheKernels(real())) {
        upper_.Append(left);
        passes_ = true;
        return;
      }
      const bool removed = parent_in_upper && TypeOf(MarkerOf(upper_.view()).c_str()) != 0;
      upper_type_ = parent_in_upper ? TypeOf(upper_.c_str()) : 0;
      real_type_ = parent_shows && !removed ? TypeOf(real()) : 0;
      if (removed || (in_upper() && !(type() == S_IFDIR && real_shows()))) plain_ = false;
      if (type() == S_IFLNK && (follow || !left.empty())) {
        const Path target = LinkTarget(in_upper() ? upper_.c_str() : real());
        next.Append(target.view().starts_with('/') ? "" : parent).Append("/").Append(target.view()).Append(left);
        ++links;
      }
    }
    rest = next;
  }
  has_parent_ = false;
  upper_type_ = real_type_ = 0;
}

const char* Place::real() const {
  const char* path = upper_.c_str() + GetSettings().upper.size();
  return *path == '\0' ? "/" : path;
}

// A folder that is in both trees is the real one, so that descriptors and working folders name real places.
const char* Place::ToRead() const {
  if (plain_) return given_;
  return passes_ || (real_shows() && (!in_upper() || type() == S_IFDIR)) ? real() : upper_.c_str();
}

int Place::MakeRoom() const {
  if (passes_ || in_upper()) return 0;
  if (!has_parent_) {
    errno = ENOENT;
    return -1;
  }
  const string_view path = upper_.view();
  for (std::size_t end = GetSettings().upper.size(); end != string_view::npos; end = path.find('/', end + 1)) {
    if (syscall(SYS_mkdir, Path(path.substr(0, end)).c_str(), 0700) != 0 && errno != EEXIST) return -1;
  }
  return 0;
}

int Place::CopyUp() const {
  if (passes_ || !real_shows() || (in_upper() && type() != S_IFDIR)) return 0;
  if (MakeRoom() != 0) return -1;
  if (type() == S_IFLNK) return static_cast<int>(syscall(SYS_symlink, LinkTarget(real()).c_str(), upper()));
  if (type() == S_IFREG) return CopyFile(real(), upper());
  if (type() != S_IFDIR) return 0;
  int result = syscall(SYS_mkdir, upper(), 0700) == 0 || errno == EEXIST ? 0 : -1;
  ForEachEntry(real(), [&](string_view name, unsigned char /*type*/) {
    if (result != 0 || name == "." || name == "..") return;
    result = Place(AT_FDCWD, Path(real()).Append("/").Append(name).c_str(), false).CopyUp();
  });
  return result;
}

int Place::MarkRemoved() const {
  if (passes_ || real_type_ == 0) return 0;
  const int marker = MakeRoom() == 0 ? Open(MarkerOf(upper_.view()).c_str(), O_WRONLY | O_CREAT, 0600) : -1;
  return marker < 0 ? -1 : close(marker);
}

int Place::RemoveUpper() const {
  if (!in_upper()) return 0;
  if (type() != S_IFDIR) return static_cast<int>(syscall(SYS_unlink, upper()));
  ForEachEntry(upper(), [&](string_view name, unsigned char /*type*/) {
    if (name.starts_with(kMarkerPrefix)) syscall(SYS_unlink, Path(upper()).Append("/").Append(name).c_str());
  });
  return static_cast<int>(syscall(SYS_rmdir, upper()));
}

void List(const Place& folder, Visitor visit, void* data) {
  if (folder.in_upper()) {
    ForEachEntry(folder.upper(), [&](const char* name, unsigned char type) {
      if (!string_view(name).starts_with(kMarkerPrefix)) visit(name, type, data);
    });
  }
  if (!folder.real_shows()) return;
  ForEachEntry(folder.real(), [&](const char* name, unsigned char type) {
    const Path upper = Path(folder.upper()).Append("/").Append(name);
    if (TypeOf(upper.c_str()) == 0 && TypeOf(MarkerOf(upper.view()).c_str()) == 0) visit(name, type, data);
  });
}

}  // namespace memtrace::dry_run
