#include "reporting/analyses/piling.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <iterator>
#include <map>
#include <vector>

namespace memtrace {
namespace {

using Births = std::map<std::int64_t, double>;  // surviving bytes by the step that made them

// A group of blocks is spread over at most this many steps of its span.
constexpr std::int64_t kGroupParts = 256;
// A pile that began late must cover a fifth of the loop, or this many steps.
constexpr std::int64_t kLongSpan = 200;

// One part of a group stands for many steps. `more_steps` gets how many that is besides its own.
void AddBirths(const Survivors::Life& life, const StepClock& clock, Births& births, Births& more_steps) {
  const std::int64_t first = std::max<std::int64_t>(clock.StepAt(life.born), 0);
  const std::int64_t last = std::clamp(clock.StepAt(life.youngest), first, clock.steps() - 1);
  const std::int64_t steps = std::min(life.count, last - first + 1);
  const std::int64_t parts = std::clamp<std::int64_t>(steps, 1, kGroupParts);
  for (std::int64_t part = 0; part < parts; ++part) {
    const std::int64_t step =
        parts == 1 ? first
                   : first + (last - first) / (parts - 1) * part + (last - first) % (parts - 1) * part / (parts - 1);
    births[step] += static_cast<double>(life.bytes) / static_cast<double>(parts);
    if (steps == parts) continue;
    more_steps[step] = std::max(more_steps[step], static_cast<double>(steps - parts) / static_cast<double>(parts));
  }
}

// In how many steps from `from` on the pile got a block.
double StepsWithBirths(std::int64_t from, const Births& births, const Births& more_steps) {
  auto steps = static_cast<double>(std::distance(births.lower_bound(from), births.end()));
  for (const auto& [step, more] : more_steps) steps += step >= from && births.contains(step) ? more : 0;
  return steps;
}

struct Spacing {
  std::int64_t least = 0;
  std::int64_t most = 0;
};

Spacing SpacingOf(const Births& births) {
  Spacing spacing{.least = births.rbegin()->first};
  for (auto next = std::next(births.begin()); next != births.end(); ++next) {
    const std::int64_t gap = next->first - std::prev(next)->first;
    spacing = {std::min(spacing.least, gap), std::max(spacing.most, gap)};
  }
  return spacing;
}

// `end` is the first step that `births` does not cover.
double Rate(const Births& births, std::int64_t end) {
  double total = 0;
  for (const auto& [step, bytes] : births) total += bytes;
  const auto [first, first_bytes] = *births.begin();
  const Spacing spacing = SpacingOf(births);
  // Even additions are measured from one to another. The first is left out, as it may hold one-off blocks.
  if (spacing.most - spacing.least <= 1 || first > 2 * spacing.most) {
    return (total - first_bytes) / static_cast<double>(births.rbegin()->first - first);
  }
  return total / static_cast<double>(end);
}

// What happened to a pile from some step on.
struct Turnover {
  std::int64_t taken = 0;  // blocks that came and stayed
  std::int64_t rise = 0;   // in the number that stay alive
  std::int64_t level = 0;  // that number in the end
};

// A block first shows in the floor at the next allocation, which is usually a step later. The last step's floors are
// left out, as no later step shows whether they would have held.
Turnover TurnoverFrom(std::int64_t from, const Survivors::Pile& pile, const StepClock& clock) {
  const std::int64_t last_step = clock.steps() - 1;
  Turnover turnover;
  for (const Survivors::Life& life : pile.lives) {
    const std::int64_t step = clock.StepAt(life.born);
    if (Survived(life, clock) && step >= from && step < last_step - 1) turnover.taken += life.count;
  }
  for (const Survivors::Floor& floor : pile.floors) {
    const std::int64_t step = clock.StepAt(floor.since);
    if (step < last_step) turnover.level += floor.rise;
    if (step < last_step && step > from) turnover.rise += floor.rise;
  }
  return turnover;
}

// A bounded collection, such as the five best results, goes on taking blocks in, but each pushes another out. So after
// `middle`, the number that stay alive hardly rises. One block of a rise may be no more than the variable that holds
// the latest result. That also explains a block that lived for a step or two, but not an older one.
bool OnlyReplaces(const Survivors::Pile& pile, const StepClock& clock, std::int64_t middle, std::int64_t lifetime) {
  if (pile.floors.empty()) return false;
  const bool pushed_out = lifetime > 2;
  const auto [taken, rise, level] = TurnoverFrom(middle, pile, clock);
  const bool replaces = taken >= 2 || pushed_out ? 2 * (rise - 1) < taken : rise < taken;
  // A queue that falls behind replaces its blocks too, but it also keeps getting longer.
  if (replaces && 4 * (rise - 1) < level) return true;

  // In a short run, the collection may still have been filling at the middle.
  const std::int64_t late = clock.steps() - std::max<std::int64_t>(clock.steps() / 3, 3);
  const Turnover lately = TurnoverFrom(late, pile, clock);
  return pushed_out && late > middle && lately.rise <= 1 && lately.rise < std::max<std::int64_t>(lately.taken, 1);
}

double MedianOf(std::vector<double> values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

// Of levels by step: the median over pairs that lie half of them apart, which a few odd ones do not move.
template <typename Level>
double SlopeOf(const std::map<std::int64_t, Level>& levels) {
  std::vector<double> slopes;
  for (auto from = levels.begin(), to = std::next(from, std::ssize(levels) / 2); to != levels.end(); ++from, ++to) {
    slopes.push_back(static_cast<double>(to->second.bytes - from->second.bytes) /
                     static_cast<double>(to->first - from->first));
  }
  return MedianOf(std::move(slopes));
}

// Growth speeds up if each third of its steps adds clearly more than the one before.
void NoteAcceleration(const Births& births, std::int64_t steps, Piling& piling) {
  constexpr std::size_t kLeastBirths = 12;
  if (births.size() < kLeastBirths) return;
  const std::int64_t third = (births.rbegin()->first + 1 - births.begin()->first) / 3;
  const std::int64_t start = births.rbegin()->first + 1 - 3 * third;
  std::array<double, 3> sums{};
  for (const auto& [step, bytes] : births) {
    if (step >= start) sums[static_cast<std::size_t>((step - start) / third)] += bytes;
  }
  const double rise = sums[2] - sums[0];
  if (sums[2] < 2 * sums[0] || sums[1] - sums[0] < rise / 5 || sums[2] - sums[1] < rise / 5) return;
  const auto width = static_cast<double>(third);
  piling.shape = GrowthShape::kSpeedsUp;
  piling.acceleration = (sums[2] - sums[1]) / width / width;
  const double since_last_third = static_cast<double>(steps - 1 - start) - (2.5 * width - 0.5);
  piling.gain = std::max(sums[2] / width + piling.acceleration * since_last_third - piling.bytes_per_step, 0.0);
}

// Goes by the floors, which a consumer that is late for a moment does not move.
std::optional<Piling> JudgeBacklog(const Survivors::Pile& pile, const StepClock& clock) {
  constexpr std::size_t kLeastRises = 8;
  std::map<std::int64_t, Survivors::Floor> by_step;
  for (const Survivors::Floor& floor : pile.floors) {
    if (clock.Contains(floor.since)) by_step[clock.StepAt(floor.since)] = floor;
  }
  // Floors from before a long time without a rise are what the pile always holds, and no part of its growth.
  for (auto from = by_step.begin(); from != by_step.end() && std::next(from) != by_step.end();) {
    const auto to = std::next(from);
    if (2 * (to->first - from->first) > by_step.rbegin()->first - by_step.begin()->first)
      by_step.erase(by_step.begin(), to);
    from = to;
  }
  if (pile.highs.empty() || by_step.size() < kLeastRises) return std::nullopt;
  const std::int64_t first = by_step.begin()->first;
  const auto& [last, top] = *by_step.rbegin();
  const std::int64_t span = last - first;
  const std::int64_t middle = first + span / 2;
  // The floors of a list that is emptied now and then date from the last time, and it has freed nothing since.
  const bool frees_as_it_grows = clock.StepAt(pile.long_lives[0].freed) > middle && 4 * top.live >= 3 * pile.most_live;
  if (10 * span < 7 * clock.steps() && !(span >= kLongSpan && frees_as_it_grows)) return std::nullopt;
  const std::int64_t gap = span / (std::ssize(by_step) - 1) + 1;
  const auto late = std::distance(by_step.lower_bound(middle), by_step.end());
  if (clock.steps() - last > 2 * gap || 3 * late < std::ssize(by_step)) return std::nullopt;
  return Piling{
      .bytes_per_step = SlopeOf(by_step), .bytes = top.bytes, .blocks = top.live, .shape = GrowthShape::kBacklog};
}

// The highest of each step that has one.
std::map<std::int64_t, Survivors::High> HighsByStep(const Survivors::Pile& pile, const StepClock& clock) {
  std::map<std::int64_t, Survivors::High> highs;
  for (const Survivors::High& high : pile.highs) {
    if (clock.Contains(high.time)) highs[clock.StepAt(high.time)] = high;
  }
  return highs;
}

std::string_view Unwrapped(std::string_view text) {
  const std::size_t begin = text.find_first_not_of(" ([");
  if (begin == std::string_view::npos) return {};
  return text.substr(begin, text.find_last_not_of(" )]") + 1 - begin);
}

}  // namespace

bool Survived(const Survivors::Life& life, const StepClock& clock) {
  return life.youngest >= clock.start() && life.born < clock.end() && life.freed > clock.StartOf(clock.steps() - 1);
}

std::optional<Piling> JudgePiling(const Survivors::Pile& pile, const StepClock& clock) {
  const std::int64_t steps = clock.steps();
  Piling piling;
  Births births;
  Births more_steps;
  // How many steps the longest-lived of the freed blocks lasted; -1 if none was freed.
  std::int64_t lifetime = -1;
  for (const auto& [born, freed] : pile.long_lives) {
    if (freed != 0) lifetime = std::max(lifetime, clock.StepAt(freed) - clock.StepAt(born));
  }
  for (const Survivors::Life& life : pile.lives) {
    if (Survived(life, clock)) {
      AddBirths(life, clock, births, more_steps);
      // What every step makes and drops is no part of the pile.
      if (life.freed < clock.end() && clock.StepAt(life.born) >= steps - 2) continue;
      piling.bytes += life.bytes;
      piling.blocks += life.count;
    } else if (life.freed < clock.end()) {
      lifetime = std::max(lifetime, clock.StepAt(life.freed) - clock.StepAt(life.youngest));
    }
  }
  if (births.size() < 3) return std::nullopt;
  if (lifetime > 2 && 2 * lifetime >= steps - births.begin()->first) {
    if (const std::optional<Piling> backlog = JudgeBacklog(pile, clock)) return backlog;
  }

  // The youngest blocks may yet be freed as others were, and the last step may have been cut short.
  std::int64_t end = steps;
  if (lifetime >= 0) {
    end -= std::min(lifetime + 1, std::max<std::int64_t>(steps / 4, 1));
  } else if (births.size() > 4) {
    end -= 1;
  }
  births.erase(births.lower_bound(end), births.end());
  if (births.size() < 3) return std::nullopt;

  const std::int64_t first = births.begin()->first;
  const std::int64_t last = births.rbegin()->first;
  const std::int64_t age = steps - first;
  const Spacing spacing = SpacingOf(births);
  const bool even = spacing.most - spacing.least <= 1;
  if (births.size() == 3 && !(even && 2 * (last - first) >= steps && steps >= 5)) return std::nullopt;
  if (5 * age < steps && age < kLongSpan) return std::nullopt;

  // A buffer that is full, or a cache that has seen most keys, gets few additions towards the end.
  const std::int64_t patience = even ? spacing.most + 1 : 2 * spacing.most;
  const double all = StepsWithBirths(first, births, more_steps);
  const double late = StepsWithBirths((first + last + 1) / 2, births, more_steps);
  if (end - last > patience || (!even && 3 * late < all)) return std::nullopt;

  // A window, a reservoir or a list that is cleared now and then frees old blocks too, and stops rising.
  if (2 * lifetime >= age) {
    const bool rising = steps - clock.StepAt(pile.most_live_at) <= patience;
    if (!rising || 5 * age < 4 * steps) return std::nullopt;
  }

  if (lifetime >= 0 && OnlyReplaces(pile, clock, (first + last + 1) / 2, lifetime)) return std::nullopt;
  piling.bytes_per_step = Rate(births, end);
  NoteAcceleration(births, steps, piling);

  piling.period = std::max(static_cast<double>(last - first) / (all - 1), 1.0);
  if (static_cast<double>(piling.blocks) > static_cast<double>(age)) piling.period = even ? piling.period : 1;
  return piling;
}

std::optional<Piling> JudgeGenerations(const Survivors::Pile& pile, const StepClock& clock) {
  Births births;
  Piling piling;
  for (const Survivors::Life& life : pile.lives) {
    if (life.born >= clock.end() || life.freed <= clock.StartOf(clock.steps() - 1)) continue;
    // What the last step replaced is no part of it.
    if (life.freed < clock.end() && clock.StepAt(life.born) == clock.steps() - 2) continue;
    births[clock.StepAt(life.born)] += static_cast<double>(life.bytes);
    piling.bytes += life.bytes;
    piling.blocks += life.count;
  }
  if (births.size() < 3) return std::nullopt;
  const Spacing spacing = SpacingOf(births);
  const std::int64_t first = births.begin()->first;
  const std::int64_t last = births.rbegin()->first;
  if (spacing.least < 2 || first > spacing.most || clock.steps() - last > 2 * spacing.most) return std::nullopt;
  // The best few of many, or the latest few, push out others that had lived as long.
  const auto [born, freed] = pile.long_lives[0];
  if (freed != 0 && clock.StepAt(freed) - clock.StepAt(born) >= spacing.least) return std::nullopt;
  piling.bytes_per_step = static_cast<double>(piling.bytes) / static_cast<double>(clock.steps());
  piling.period = static_cast<double>(last - first) / static_cast<double>(births.size() - 1);
  return piling;
}

std::optional<Piling> JudgeSawTooth(const Survivors::Pile& pile, const StepClock& clock) {
  constexpr std::size_t kLeastHighs = 4;
  const auto highs = HighsByStep(pile, clock);
  if (highs.size() < kLeastHighs || highs.rbegin()->second.live < std::int64_t{kLeastHighs} - 1) return std::nullopt;
  // Most pairs of neighbours lie on one tooth.
  std::vector<double> slopes;
  for (auto from = highs.begin(), to = std::next(from); to != highs.end(); ++from, ++to) {
    slopes.push_back(static_cast<double>(to->second.bytes - from->second.bytes) /
                     static_cast<double>(to->first - from->first));
  }
  const Survivors::High& top = highs.rbegin()->second;
  return Piling{
      .bytes_per_step = MedianOf(slopes), .bytes = top.bytes, .blocks = top.live, .shape = GrowthShape::kSawTooth};
}

std::optional<Piling> JudgeLengthening(const Survivors::Pile& pile, const StepClock& clock) {
  constexpr std::int64_t kLeastHighs = 5;
  if (std::ssize(pile.highs) < kLeastHighs) return std::nullopt;
  const auto highs = HighsByStep(pile, clock);
  if (std::ssize(highs) < kLeastHighs) return std::nullopt;
  const auto& [first_step, first] = *highs.begin();
  const auto& [last_step, last] = *highs.rbegin();
  const std::int64_t span = last_step - first_step;
  const Survivors::High& middle = highs.lower_bound(first_step + span / 2)->second;
  if (2 * span < clock.steps() || clock.steps() - last_step > 2 * (span / std::ssize(highs)) + 2) return std::nullopt;
  // Sizes that vary at random set most of their highs early.
  if (5 * last.live > 6 * middle.live + 5 || 4 * (last.bytes - middle.bytes) < last.bytes - first.bytes)
    return std::nullopt;
  return Piling{.bytes_per_step = SlopeOf(highs),
                .bytes = last.bytes,
                .blocks = std::max<std::int64_t>(last.live, 1),
                .shape = GrowthShape::kLengthens};
}

bool AppendsToItself(std::string_view source) {
  const std::size_t equals = source.find('=');
  const std::string_view target = Unwrapped(source.substr(0, equals));
  if (equals == std::string_view::npos || target.empty()) return false;
  for (const std::string_view call : {"cat(", "concatenate(", "vstack(", "hstack("}) {
    const std::size_t at = source.find(call, equals);
    if (at == std::string_view::npos) continue;
    for (std::size_t start = at + call.size(); start < source.size();) {
      const std::string_view part = source.substr(start, source.find(',', start) - start);
      if (Unwrapped(part) == target) return true;
      start += part.size() + 1;
    }
  }
  return false;
}

}  // namespace memtrace
