#include "reporting/fit/plan.h"

#include <array>
#include <nlohmann/json.hpp>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "reporting/util/text.h"

namespace memtrace {

absl::StatusOr<Plan> PlanFromSteps(const std::optional<std::string>& steps) {
  if (!steps) return Plan();
  if (*steps == "all") return Plan{.effort = Effort::kAll, .skip_calls = false, .leap = false, .fold = false};
  if (std::int64_t count = 0; absl::SimpleAtoi(*steps, &count) && count > 0) return Plan{.steps = count};
  return absl::InvalidArgumentError(
      absl::StrCat("--steps takes a number of optimizer steps or `all`, not '", *steps, "'"));
}

std::string PlanText(const Plan& plan) {
  using nlohmann::json;
  json settings = json::array();
  for (const Remedy& remedy : plan.remedies) {
    for (const JobSetting& each : remedy.settings) settings.push_back({each.owner, each.key, json::parse(each.value)});
  }
  const json text = {{"cards", plan.cards},
                     {"results", plan.results},
                     {"kept_variables", plan.kept_variables},
                     {"steps", plan.steps ? json(*plan.steps) : json()},
                     {"effort", NameIn(std::array{"hasty", "brief", "whole", "all"}, plan.effort)},
                     {"skip_calls", plan.skip_calls},
                     {"leap", plan.leap},
                     {"full_steps", plan.full_steps},
                     {"made_up", NameIn(std::array{"usual", "low", "high", "huge"}, plan.made_up)},
                     {"host", plan.host},
                     {"expandable_segments", HasKind(plan.remedies, RemedyKind::kExpandableSegments)},
                     {"settings", settings},
                     {"proposes", plan.proposes},
                     {"real_weights", plan.real_weights},
                     {"fold", plan.fold},
                     {"keeps_files", plan.keeps_files},
                     {"ranks", plan.ranks},
                     {"record", plan.record}};
  return text.dump(-1, ' ', false, json::error_handler_t::replace);
}

std::optional<Plan> MoreCarefulPlan(Plan plan, const DryRun& run, bool failed) {
  const DryRunHints& hints = run.hints;
  if (hints.ran_out_in_step > 0 || run.refusal) return std::nullopt;
  const bool was_surprised = !hints.surprising_steps.empty();
  if (failed && plan.fold && run.ranks > 1 && (hints.folded || hints.leapt || hints.left_ranks_out)) {
    plan.fold = false;
  } else if (failed && hints.leapt) {
    plan.leap = false;
  } else if (was_surprised && !failed && !hints.needs_every_call && plan.full_steps.empty() &&
             hints.surprising_steps.size() == 1) {
    plan.full_steps = hints.surprising_steps;
  } else if (hints.skipped_calls && (failed || was_surprised || hints.needs_every_call)) {
    plan.skip_calls = false;
  } else {
    return std::nullopt;
  }
  return plan;
}

}  // namespace memtrace
