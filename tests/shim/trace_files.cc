#include "tests/shim/trace_files.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <nlohmann/json.hpp>
#include <stdexcept>

namespace memtrace::test {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

class Player {
 public:
  explicit Player(TraceFile& file) : file_(file) {}

  void Play(const Json& row) {
    const auto at = [&row](std::size_t field) { return row.at(field).get<std::int64_t>(); };
    const auto size_at = [&row](std::size_t field) { return row.at(field).get<std::uint64_t>(); };
    switch (at(0)) {
      case 1:
        file_.events.push_back(Occupy(at(2), at(3), at(4)));
        break;
      case 2:
        file_.events.push_back({-slots_.at(at(2)).bytes, slots_.at(at(2)).line, thread_});
        slots_.erase(at(2));
        break;
      case 3:
        thread_ = at(1);
        break;
      case 5:
        file_.events.push_back({-at(3), groups_.at(at(4)), thread_});
        break;
      case 17:
        file_.exited = true;
        break;
      case 21:
        frames_[at(1)] = at(3);
        break;
      case 23:
        frames_[at(1)] = 0;
        break;
      case 24:
        if (!stacks_.contains(at(2))) throw std::runtime_error("a stack's parent is not defined");
        stacks_[at(1)] = frames_.at(at(3));
        break;
      case 25:
        contexts_[at(1)] = stacks_.at(at(4));
        break;
      case 28:
        if (at(1) == 1) file_.losses.push_back(row.at(2));
        break;
      case 30:
        (opened_ ? file_.exit_totals : file_.preamble_totals)[{at(1), at(2)}] = {size_at(3), size_at(4), size_at(6),
                                                                                 size_at(7)};
        break;
      case 31:
        file_.preamble[Occupy(at(1), at(2), at(3)).line] += size_at(2);
        break;
      case 32:
        groups_[at(1)] = contexts_.at(at(3));
        file_.preamble[groups_[at(1)]] += size_at(2);
        break;
      case 34:
        file_.events_before = size_at(1);
        break;
      case 39:
        opened_ = true;
        break;
      default:
        break;
    }
  }

 private:
  TraceEvent Occupy(std::int64_t slot, std::int64_t size, std::int64_t context) {
    const TraceEvent block{size, contexts_.at(context), thread_};
    if (!slots_.emplace(slot, block).second) throw std::runtime_error("two live blocks share a slot");
    return block;
  }

  TraceFile& file_;
  bool opened_ = false;
  std::int64_t thread_ = 0;
  std::map<std::int64_t, TraceEvent> slots_;
  // Each gives an id's line.
  std::map<std::int64_t, std::int64_t> frames_;
  std::map<std::int64_t, std::int64_t> stacks_{{0, 0}};
  std::map<std::int64_t, std::int64_t> contexts_;
  std::map<std::int64_t, std::int64_t> groups_;
};

}  // namespace

TemporaryFolder::TemporaryFolder() {
  std::string name = fs::temp_directory_path() / "memtrace-test-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) throw std::runtime_error("cannot make " + name);
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() { fs::remove_all(path_); }

std::vector<TraceFile> ReadTraceFiles(const fs::path& folder) {
  std::vector<TraceFile> files;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    if (!entry.is_regular_file()) continue;
    const Json json = Json::parse(std::ifstream(entry.path()));
    TraceFile& file = files.emplace_back();
    file.index = json.at("index");
    file.role = json.at("process").at("role");
    Player player(file);
    for (const Json& row : json.at("rows")) player.Play(row);
  }
  std::ranges::sort(files, {}, &TraceFile::index);
  return files;
}

std::uint64_t BytesIn(const fs::path& folder) {
  std::uint64_t bytes = 0;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.is_regular_file()) bytes += entry.file_size();
  }
  return bytes;
}

std::string ParseJsonString(const std::string& json) { return Json::parse(json); }

}  // namespace memtrace::test
