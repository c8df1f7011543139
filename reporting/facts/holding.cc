#include "reporting/facts/holding.h"

#include <algorithm>
#include <cstddef>
#include <functional>
#include <numeric>
#include <span>
#include <string>
#include <tuple>
#include <utility>

namespace memtrace {
namespace {

constexpr auto kOther = static_cast<std::size_t>(Category::kOther);

void Merge(std::vector<GroupUsage>& groups) {
  std::map<std::string, GroupUsage> by_label;
  for (const GroupUsage& group : groups) {
    GroupUsage& sum = by_label[group.label];
    sum = {group.label, sum.bytes + group.bytes, sum.count + group.count};
  }
  groups.clear();
  for (auto& [label, group] : by_label) groups.push_back(std::move(group));
  groups.shrink_to_fit();  // It had one for each part, and a report keeps it for every process.
  std::stable_sort(groups.begin(), groups.end(), [](const auto& a, const auto& b) { return a.bytes > b.bytes; });
}

// Past this many frames in all, the deepest stacks of a holding are cut. Recursion that is N deep has N stacks.
constexpr std::size_t kMostFrames = 100'000;

// Equal stacks become one, largest first.
void Merge(std::vector<StackUsage>& stacks) {
  std::map<std::size_t, std::vector<std::size_t>> places;  // by hash
  std::vector<StackUsage> merged;
  for (StackUsage& usage : stacks) {
    std::size_t hash = 0;
    for (const auto& frame : usage.frames)
      hash = hash * 1'000'003 + std::hash<std::string>()(frame->function) + std::hash<std::string>()(frame->file) +
             frame->line;
    const auto same = [&](std::size_t i) {
      return merged[i].native_is_earlier == usage.native_is_earlier &&
             std::ranges::equal(merged[i].frames, usage.frames,
                                [](const auto& a, const auto& b) { return a == b || *a == *b; });
    };
    std::vector<std::size_t>& alike = places[hash];
    if (const auto known = std::ranges::find_if(alike, same); known != alike.end()) {
      merged[*known].bytes += usage.bytes;
      merged[*known].count += usage.count;
    } else {
      alike.push_back(merged.size());
      merged.push_back(std::move(usage));
    }
  }
  std::ranges::stable_sort(merged, std::greater(), &StackUsage::bytes);
  stacks = std::move(merged);
}

// A leak in a server can hold a new shape for every request. The smallest are summed by their category alone.
void Merge(std::vector<TensorUsage>& tensors) {
  constexpr std::size_t kMostTensors = 1000;
  MergeTensors(tensors);
  if (tensors.size() <= kMostTensors + kCategoryNames.size()) return;
  for (TensorUsage& tensor : std::span(tensors).subspan(kMostTensors)) {
    tensor = {.category = tensor.category, .bytes = tensor.bytes, .count = tensor.count};
  }
  MergeTensors(tensors);
}

// The same holding always comes out in the same order.
void Tidy(Holding& holding) {
  std::vector<SiteUsage>& sites = holding.sites.Edit();
  for (SiteUsage& usage : sites) {
    Merge(usage.origins);
    Merge(usage.stacks);
    Merge(usage.tensors);
  }
  std::ranges::sort(sites, [](const SiteUsage& a, const SiteUsage& b) {
    return std::tie(b.bytes, a.site.project_file, a.site.line, a.site.id) <
           std::tie(a.bytes, b.site.project_file, b.site.line, b.site.id);
  });
  Merge(holding.groups);
  Merge(holding.activation_modules);
  holding.categories[kOther] +=
      holding.bytes - std::accumulate(holding.categories.begin(), holding.categories.end(), std::int64_t{0});
}

}  // namespace

Holding SumBySite(const SumsByContext& sums, Sites& sites, const ReportOptions& options) {
  Holding holding;
  std::size_t frames = 0;
  for (const auto& [context, sum] : sums) frames += options.stacks ? sites.DepthOf(context) : 0;
  std::map<const Site*, std::size_t> places;
  for (const auto& [context, sum] : sums) {
    holding.bytes += sum.bytes;
    const Site& site = sites.Of(context);
    const auto [place, added] = places.try_emplace(&site, holding.sites.size());
    if (added) holding.sites.Edit().push_back({site});
    SiteUsage& usage = holding.sites.Edit()[place->second];
    usage.bytes += sum.bytes;
    usage.count += sum.count;
    if (const Site* origin = sites.OriginOf(context)) {
      usage.origins.push_back(
          {origin->Label() + (origin->via ? " via " + origin->via->Label() : ""), sum.bytes, sum.count});
    }
    if (options.stacks) {
      StackUsage& stack = usage.stacks.emplace_back(sites.SharedStack(context, /*cut=*/frames > kMostFrames));
      stack.bytes = sum.bytes;
      stack.count = sum.count;
    }
  }
  Tidy(holding);
  return holding;
}

Holding SumParts(const std::vector<Part>& parts, Sites& sites, const ReportOptions& options) {
  SumsByContext sums;
  for (const Part& part : parts) sums[part.context].Add({.size = part.bytes, .count = part.count});
  Holding holding = SumBySite(sums, sites, options);
  holding.categories = {};
  std::map<std::string, SiteUsage*> by_id;
  for (SiteUsage& usage : holding.sites.Edit()) by_id[usage.site.id] = &usage;
  std::vector<Part> activations;
  for (const Part& part : parts) {
    holding.categories[static_cast<std::size_t>(part.category)] += part.bytes;
    by_id[sites.Of(part.context).id]->tensors.push_back(TensorOf(part, sites.definitions()));
    if (part.category == Category::kActivations) activations.push_back(part);
  }
  holding.activation_modules = ByModuleClass(activations, sites);
  holding.layers = SumByLayer(parts, sites.definitions());
  if (options.group_by != nullptr) {
    holding.groups = options.group_by->groups(parts, sites);
    holding.shows_layers = options.group_by->name == kByLayer;
  }
  Tidy(holding);
  return holding;
}

Holding AddHoldings(const std::vector<const Holding*>& parts) {
  Holding sum;
  std::map<std::pair<std::string, std::int64_t>, std::size_t> places;
  std::int64_t largest = -1;
  for (const Holding* part : parts) {
    if (part->bytes > largest) {
      largest = part->bytes;
      sum.time = part->time;
      sum.step = part->step;
      sum.phase = part->phase;
    }
    sum.bytes += part->bytes;
    sum.sites_exact = sum.sites_exact && part->sites_exact;
    for (std::size_t i = 0; i < sum.categories.size(); ++i) sum.categories[i] += part->categories[i];
    sum.groups.insert(sum.groups.end(), part->groups.begin(), part->groups.end());
    sum.activation_modules.insert(sum.activation_modules.end(), part->activation_modules.begin(),
                                  part->activation_modules.end());
    const std::size_t first_layer = sum.layers.size();
    for (const LayerUsage& layer : part->layers) {
      sum.layers.Edit().emplace_back(layer).parent += layer.parent != LayerUsage::kNoParent ? first_layer : 0;
    }
    sum.shows_layers = sum.shows_layers || part->shows_layers;
    // Processes that map one checkpoint share its pages.
    sum.mapped_parameter_bytes = std::max(sum.mapped_parameter_bytes, part->mapped_parameter_bytes);
    for (const SiteUsage& usage : part->sites) {
      const auto [place, added] = places.try_emplace({usage.site.id, usage.site.line}, sum.sites.size());
      if (added) sum.sites.Edit().push_back({usage.site});
      SiteUsage& total = sum.sites.Edit()[place->second];
      total.bytes += usage.bytes;
      total.count += usage.count;
      total.origins.insert(total.origins.end(), usage.origins.begin(), usage.origins.end());
      total.stacks.insert(total.stacks.end(), usage.stacks.begin(), usage.stacks.end());
      total.tensors.insert(total.tensors.end(), usage.tensors.begin(), usage.tensors.end());
    }
  }
  MergeLayers(sum.layers.Edit());
  Tidy(sum);
  return sum;
}

void PadHolding(Holding& holding, std::int64_t bytes) {
  const std::int64_t missing = bytes - holding.bytes;
  if (missing <= 0) return;
  const Site unknown = Site::Unknown();
  std::vector<SiteUsage>& sites = holding.sites.Edit();
  auto usage = std::ranges::find(sites, unknown, &SiteUsage::site);
  if (usage == sites.end()) usage = sites.insert(usage, {unknown});
  usage->bytes += missing;
  usage->tensors.push_back({.bytes = missing});
  if (!holding.groups.empty()) holding.groups.push_back({unknown.Label(), missing});
  holding.bytes = bytes;
  holding.sites_exact = false;
  Tidy(holding);
}

}  // namespace memtrace
