#include "reporting/render/json/dry_run.h"

#include "reporting/util/text.h"
#include "reporting/wording/dry_run.h"
#include "reporting/wording/findings.h"

namespace memtrace {
namespace {

Json DoubtsToJson(const DryRun& run) {
  return Each(run.doubts, [](const Doubt& doubt) -> Json {
    return {
        {"kind", NameIn(kDoubtKindNames, doubt.kind)}, {"site", SiteToJson(doubt.site)}, {"message", Sentence(doubt)}};
  });
}

void AddFit(const Fit& fit, Json& json) {
  json["fits"] = fit.fits;
  json["largest"] = fit.fits ? OrNull(fit.value) : Json();
  json["needs_bytes"] = OrNull(fit.needs);
  json["cards"] = fit.cards;
}

}  // namespace

Json DryRunToJson(const std::optional<DryRun>& run) {
  if (!run) return {};
  const bool stopped = run->stop != DryRun::Stop::kNone;
  return {{"card", run->card},
          {"message", Sentence(*run)},
          {"stopped", stopped ? Json(NameIn(kStopNames, run->stop)) : Json()},
          {"steps", stopped ? Json(run->steps) : Json()},
          {"ranks", run->ranks},
          {"doubts", DoubtsToJson(*run)},
          {"more_doubts", run->more_doubts},
          {"refusal", run->refusal ? Json(Sentence(*run->refusal)) : Json()}};
}

std::string RenderJson(const FitAnswer& answer) {
  const DeviceUsage& card = *BusiestCard(answer.report);
  Json json = {{"format", "memtrace-fit"},
               {"version", 1},
               {"card", answer.card.name},
               {"capacity_bytes", answer.card.profile.capacity}};
  AddFit(answer.fit, json);
  json["peak_bytes"] = card.peak.bytes;
  json["doubts"] = DoubtsToJson(*answer.report.dry_run);
  json["alternatives"] = Json::array();
  if (answer.with_expandable_segments) {
    json["alternatives"].push_back({{"change", "expandable_segments"}});
    AddFit(*answer.with_expandable_segments, json["alternatives"].back());
  }
  json["dry_run"] = DryRunToJson(answer.report.dry_run);
  json["peak_sites"] = SitesToJson(card.peak, /*in_full=*/false);
  json["advice"] = Json::array();
  for (const Finding& finding : answer.report.findings) {
    if (finding.device == card.name) json["advice"].push_back(Sentence(finding));
  }
  json["diverted"] = Each(answer.diverted, [](const DivertedFile& file) -> Json {
    return {{"path", ValidUtf8(file.path)}, {"removed", file.removed}};
  });
  return DumpJson(json);
}

std::string RenderJson(const std::vector<CardProfile>& cards) {
  const Json list = Each(cards, [](const CardProfile& card) -> Json {
    return {{"name", card.name},
            {"model", card.model},
            {"architecture", card.architecture},
            {"capacity_bytes", card.capacity},
            {"capacity_source", card.capacity_source},
            {"context_bytes", card.context},
            {"context_source", card.context_source}};
  });
  return DumpJson({{"format", "memtrace-cards"}, {"version", 1}, {"cards", list}});
}

}  // namespace memtrace
