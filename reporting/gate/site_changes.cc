#include "reporting/gate/site_changes.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"

namespace memtrace::gate {
namespace {

// Sites with equal keys match. An empty key matches nothing.
using Key = std::vector<std::string>;

Key WithVia(const Site& site, Key key) {
  if (site.via) key.insert(key.end(), {site.via->project_file, site.via->function, site.via->fingerprint});
  return key;
}

// Surest first.
constexpr std::array<Key (*)(const SiteBytes&), 7> kWaysToMatch = {
    [](const SiteBytes& s) {
      return Key{s.site.id, absl::StrCat(s.bytes)};
    },
    // Identical lines are numbered in order, so one put in above the others takes over an id. The bytes tell which.
    [](const SiteBytes& s) {
      return s.site.fingerprint.empty() || s.bytes == 0
                 ? Key()
                 : WithVia(s.site, {s.site.FileName(), s.site.function, s.site.fingerprint, absl::StrCat(s.bytes)});
    },
    [](const SiteBytes& s) { return Key{s.site.id}; },
    // One of several identical lines, or a method whose class was renamed.
    [](const SiteBytes& s) {
      return s.site.fingerprint.empty() ? Key()
                                        : WithVia(s.site, {s.site.FileName(), s.site.function, s.site.fingerprint});
    },
    // Moved to another file.
    [](const SiteBytes& s) {
      return s.site.fingerprint.empty() ? Key() : WithVia(s.site, {s.site.function, s.site.fingerprint});
    },
    // Moved to another function, or the function was renamed.
    [](const SiteBytes& s) {
      return s.site.fingerprint.empty() ? Key() : WithVia(s.site, {s.site.FileName(), s.site.fingerprint});
    },
    // Reformatted, or a variable was renamed.
    [](const SiteBytes& s) {
      return s.bytes == 0 ? Key() : Key{s.site.FileName(), s.site.function, absl::StrCat(s.bytes)};
    },
};

// In order of id, so that matching does not depend on the order of the input.
std::vector<SiteBytes> SummedById(const std::vector<SiteBytes>& sites) {
  std::map<std::string, SiteBytes> by_id;
  for (const SiteBytes& entry : sites) {
    const auto [found, added] = by_id.emplace(entry.site.id, entry);
    if (!added) found->second.bytes += entry.bytes;
  }
  std::vector<SiteBytes> summed;
  summed.reserve(by_id.size());
  for (auto& [id, entry] : by_id) summed.push_back(std::move(entry));
  return summed;
}

// For each site of `after`, the index of its match in `before`.
std::vector<std::optional<std::size_t>> Match(const std::vector<SiteBytes>& before,
                                              const std::vector<SiteBytes>& after) {
  std::vector<std::optional<std::size_t>> matches(after.size());
  std::vector<bool> taken(before.size());
  for (const auto key_of : kWaysToMatch) {
    std::map<Key, std::deque<std::size_t>> waiting;
    for (std::size_t i = 0; i < before.size(); ++i) {
      if (!taken[i]) waiting[key_of(before[i])].push_back(i);
    }
    waiting.erase(Key());
    for (std::size_t i = 0; i < after.size(); ++i) {
      const auto found = matches[i] ? waiting.end() : waiting.find(key_of(after[i]));
      if (found == waiting.end() || found->second.empty()) continue;
      matches[i] = found->second.front();
      taken[found->second.front()] = true;
      found->second.pop_front();
    }
  }
  return matches;
}

std::vector<SiteBytes> SitesOn(const std::string& device, const std::vector<Incident>& incidents) {
  std::vector<SiteBytes> sites;
  for (const Incident& incident : incidents) {
    if (incident.device == device) sites.push_back({incident.site});
  }
  return SummedById(sites);
}

}  // namespace

std::vector<SiteChange> SiteChanges(const std::vector<SiteBytes>& before, const std::vector<SiteBytes>& after) {
  std::vector<SiteBytes> old_sites = SummedById(before);
  const std::vector<SiteBytes> new_sites = SummedById(after);
  const std::vector<std::optional<std::size_t>> matches = Match(old_sites, new_sites);
  std::vector<SiteChange> changes;
  for (std::size_t i = 0; i < new_sites.size(); ++i) {
    const std::optional<std::size_t> match = matches[i];
    changes.push_back({new_sites[i].site, match ? std::exchange(old_sites[*match].bytes, 0) : 0, new_sites[i].bytes});
  }
  for (const SiteBytes& gone : old_sites) changes.push_back({gone.site, gone.bytes, 0});
  std::erase_if(changes, [](const SiteChange& change) { return change.growth() == 0; });
  std::stable_sort(changes.begin(), changes.end(),
                   [](const auto& a, const auto& b) { return a.growth() > b.growth(); });
  return changes;
}

std::vector<Incident> NewIncidents(const std::vector<Incident>& before, const std::vector<Incident>& after) {
  std::map<std::string, std::set<std::string>> unmatched;  // site ids by device
  std::vector<Incident> added;
  for (const Incident& incident : after) {
    const auto [ids, first_on_device] = unmatched.try_emplace(incident.device);
    if (first_on_device) {
      const std::vector<SiteBytes> sites = SitesOn(incident.device, after);
      const std::vector<std::optional<std::size_t>> matches = Match(SitesOn(incident.device, before), sites);
      for (std::size_t i = 0; i < sites.size(); ++i) {
        if (!matches[i]) ids->second.insert(sites[i].site.id);
      }
    }
    if (ids->second.erase(incident.site.id) > 0) added.push_back(incident);
  }
  return added;
}

}  // namespace memtrace::gate
