#include "reporting/render/live/holders.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "reporting/render/json/values.h"
#include "reporting/render/text/tables.h"
#include "reporting/util/text.h"
#include "reporting/wording/holders.h"
#include "reporting/wording/live.h"

namespace memtrace {
namespace {

std::string HolderTable(const HolderAnswer::Device& device, std::size_t rows, const Terminal& terminal) {
  std::string text = terminal.Paint(Ink::kDim, "       size  blocks  holder") + "\n";
  const auto add = [&](std::int64_t bytes, const std::string& blocks, const std::string& words) {
    text += RenderParagraph(absl::StrFormat("%11s %7s  ", FormatBytes(bytes), blocks), Ink::kPlain, words, terminal);
  };
  Holder rest;
  for (std::size_t i = 0; i < device.holders.size(); ++i) {
    const Holder& holder = device.holders[i];
    if (i < rows) {
      const std::string more = ViewsSentence(holder) + ClassSentence(holder);
      add(holder.bytes, FormatCount(holder.count), absl::StrCat(NameOf(holder), more.empty() ? "" : ".", more));
    } else {
      rest.bytes += holder.bytes;
      rest.count += holder.count;
    }
  }
  if (device.holders.size() > rows) {
    add(rest.bytes, FormatCount(rest.count),
        Counted(static_cast<std::int64_t>(device.holders.size() - rows), "more holder") + " (--top N shows more)");
  }
  if (device.unheld_bytes > 0) add(device.unheld_bytes, "", "no holder was found");
  return text;
}

// Ranks run the same code, so the same path in several processes, or on several devices, is one holder.
std::vector<Holder> AllHolders(const std::vector<HolderAnswer>& answers) {
  std::vector<Holder> all;
  std::map<std::pair<std::string, format::PathStep>, std::size_t> places;
  for (const HolderAnswer& answer : answers) {
    for (const HolderAnswer::Device& device : answer.devices) {
      for (const Holder& holder : device.holders) {
        const auto [place, added] = places.try_emplace({holder.path, holder.root}, all.size());
        if (added) {
          all.push_back(holder);
          continue;
        }
        all[place->second].bytes += holder.bytes;
        all[place->second].count += holder.count;
        all[place->second].used_bytes += holder.used_bytes;
      }
    }
  }
  std::ranges::stable_sort(all, std::greater(), &Holder::bytes);
  return all;
}

Json AnswerToJson(const HolderAnswer& answer) {
  constexpr std::array kOutcomes = {"answered", "cut_short", "turned_off", "unreadable", "silent", "ended"};
  Json devices = Json::object();
  for (const HolderAnswer::Device& device : answer.devices)
    devices[device.name] = {{"holders", Each(device.holders, HolderToJson)}, {"unheld_bytes", device.unheld_bytes}};
  return {{"name", answer.name},
          {"host", answer.host},
          {"pid", answer.pid},
          {"rank", OrNull(answer.rank)},
          {"outcome", NameIn(kOutcomes, answer.outcome)},
          {"devices", std::move(devices)}};
}

}  // namespace

std::string RenderHolders(const std::vector<HolderAnswer>& answers, std::size_t rows, const Terminal& terminal) {
  std::string text;
  for (const HolderAnswer& answer : answers) {
    if (answer.looked() && answer.devices.empty())
      absl::StrAppend(&text, text.empty() ? "" : "\n", TerminalSafe(ProcessWords(answer)), " has no tensor.\n");
    for (const HolderAnswer::Device& device : answer.devices) {
      absl::StrAppend(&text, text.empty() ? "" : "\n",
                      terminal.Paint(Ink::kBold, absl::StrCat(ProcessWords(answer), ", ", device.name)), "\n",
                      HolderTable(device, rows, terminal));
    }
  }
  return LogSafe(text);
}

std::string RenderJson(const std::vector<HolderAnswer>& answers) {
  return DumpJson({{"format", "memtrace-holders"},
                   {"version", 1},
                   {"holders", Each(AllHolders(answers), HolderToJson)},
                   {"processes", Each(answers, AnswerToJson)}});
}

}  // namespace memtrace
