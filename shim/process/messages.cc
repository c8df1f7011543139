#include "shim/process/messages.h"

#include <algorithm>

#include "shim/base/flat_map.h"

namespace memtrace::shim {
namespace {

constexpr std::size_t kHoldersShown = 5;

// The innermost frame of the user's own code, or else the innermost of all.
Id SiteOf(const Catalog& catalog, Id context, const Identity& identity) {
  const Id innermost = catalog.ContextOf(context).stack;
  for (Id stack = innermost; stack != 0; stack = catalog.ParentOf(stack)) {
    const Id frame = catalog.InnermostFrame(stack);
    const std::string_view path = catalog.PathOf(catalog.FrameOf(frame).place);
    if (format::OriginOfSource(path, identity.installation()).ownership == format::Ownership::kOwn) return frame;
  }
  return innermost != 0 ? catalog.InnermostFrame(innermost) : 0;
}

std::string_view RelativeTo(std::string_view folder, std::string_view path) {
  return format::Below(path, folder).value_or(path);
}

Text<512> FrameName(const Catalog& catalog, Id id, std::string_view folder) {
  if (id == 0) return Text<512>::Of("(no Python stack)");
  const Frame& frame = catalog.FrameOf(id);
  return Text<512>::Of(Printable{RelativeTo(folder, catalog.PathOf(frame.place))}, ':', frame.position);
}

Text<512> FrameWithSource(const Catalog& catalog, Id id, std::string_view folder) {
  Text<512> text = FrameName(catalog, id, folder);
  if (id != 0 && catalog.FrameOf(id).source != 0) text.Add("  ", Printable{catalog.TextOf(catalog.FrameOf(id).source)});
  return text;
}

Text<16> DeviceName(int device) {
  return device == format::kCpuDevice ? Text<16>::Of("cpu") : Text<16>::Of("cuda:", device);
}

Text<64> MessagePrefix(const Identity& identity) {
  const std::optional<std::int64_t> rank = identity.rank();
  return rank ? Text<64>::Of("memtrace: rank ", *rank, ": ") : Text<64>::Of("memtrace: ");
}

struct Holder {
  Id frame;
  std::uint64_t bytes;
  std::uint64_t count;
};

PageVector<Holder> LargestHolders(Recorder& recorder, int device, const Identity& identity) {
  PageVector<Holder> holders;
  FlatMap<std::uint64_t, std::size_t> by_context;
  FlatMap<std::uint64_t, std::size_t> by_frame;
  recorder.ledger().ForEachBlock([&](const Block& block) {
    if (block.device != device || format::GaugeOf(block.kind) != Gauge::kTensors) return;
    const std::size_t* index = by_context.Find(block.context);
    if (index == nullptr) {
      const Id frame = SiteOf(recorder.catalog(), block.context, identity);
      index = by_frame.Find(frame + 1);
      if (index == nullptr && holders.Push({frame, 0, 0})) index = by_frame.Insert(frame + 1, holders.size() - 1);
      if (index == nullptr) return;
      by_context.Insert(block.context, *index);
    }
    holders[*index].bytes += block.size;
    ++holders[*index].count;
  });
  std::ranges::sort(holders, std::ranges::greater(), &Holder::bytes);
  holders.Truncate(std::min(holders.size(), kHoldersShown));
  return holders;
}

// Quotes a path, where it needs it, so that it can be pasted into a shell.
Text<2048> Quoted(std::string_view path) {
  const auto plain = [](char c) {
    return (c >= '+' && c <= ':') || (c >= 'A' && c <= 'Z') || (c >= 'a' && c <= 'z') || c == '_';
  };
  if (std::ranges::all_of(path, plain)) return Text<2048>::Of(path);
  auto text = Text<2048>::Of('\'');
  while (Contains(path, "'")) text.Add(Printable{TakeUntil(path, '\'')}, "'\\''");
  return text.Add(Printable{path}, '\'');
}

}  // namespace

Text<512> SiteName(const Catalog& catalog, Id context, const Identity& identity) {
  return FrameName(catalog, SiteOf(catalog, context, identity), identity.folder());
}

Message DescribeOom(Recorder& recorder, Id context, const Oom& oom, const Identity& identity, bool last_shown) {
  const Catalog& catalog = recorder.catalog();
  const PageVector<Holder> holders = LargestHolders(recorder, oom.device, identity);
  Message text;
  text.Add(MessagePrefix(identity), "out of memory on ", DeviceName(oom.device),
           oom.cause == format::OomCause::kLimit ? " (MEMTRACE_LIMIT)" : "", ": ", Bytes{oom.requested},
           " requested at ", FrameWithSource(catalog, SiteOf(catalog, context, identity), identity.folder()), '\n');
  text.Add("memtrace: tensors hold ", Bytes{recorder.ledger().TotalsOf(oom.device, Gauge::kTensors).live},
           holders.empty() ? ".\n" : "; the largest holders:\n");
  for (const Holder& holder : holders) {
    const auto size = Text<32>::Of(Bytes{holder.bytes});
    text.Add("memtrace: ", Repeated{' ', 12 - std::min<std::size_t>(size.view().size(), 12)}, size, " in ",
             holder.count, holder.count == 1 ? " block   " : " blocks  ",
             FrameWithSource(catalog, holder.frame, identity.folder()), '\n');
  }
  text.Add(oom.explanation);
  if (last_shown) text.Add("memtrace: more such errors in the next minute go to the trace only.\n");
  return text;
}

Message DescribeExit(Recorder& recorder, const Identity& identity) {
  Message text = Message::Of(MessagePrefix(identity), "peak tensor memory");
  std::string_view separator = " ";
  recorder.ledger().ForEachGauge([&](int device, Gauge gauge, const Totals& totals) {
    if (gauge != Gauge::kTensors) return;
    text.Add(std::exchange(separator, ", "), Bytes{totals.peak}, " on ", DeviceName(device));
  });
  if (separator == " ") text.Add(" 0 B");
  if (const std::uint64_t count = recorder.oom_count(); count != 0) {
    text.Add("; out of memory ", count, count == 1 ? " time" : " times");
  }
  text.Add('\n');
  if (identity.rank() > 0 || recorder.output().error() != 0) return text;
  const std::string_view run = identity.run_folder().view();
  return text.Add("memtrace: the trace is in ", Printable{run}, "\nmemtrace: read it with: memtrace report ",
                  Quoted(RelativeTo(identity.folder(), run)), '\n');
}

}  // namespace memtrace::shim
