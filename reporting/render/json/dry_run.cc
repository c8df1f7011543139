#include "reporting/render/json/dry_run.h"

#include "absl/strings/str_join.h"
#include "reporting/util/text.h"
#include "reporting/wording/dry_run.h"
#include "reporting/wording/engine.h"
#include "reporting/wording/fit.h"
#include "reporting/wording/remedies.h"

namespace memtrace {
namespace {

Json DoubtsToJson(const DryRun& run) {
  return Each(run.doubts, [](const Doubt& doubt) -> Json {
    return {{"kind", NameIn(kDoubtKindNames, doubt.kind)},
            {"site", SiteToJson(doubt.site)},
            {"message", Sentence(doubt)},
            {"bytes", OrNull(doubt.bytes)}};
  });
}

Json EstimatesToJson(const DryRun& run) {
  return Each(LargestOfEachKind(run.estimates), [](const Estimate& estimate) -> Json {
    return {{"kind", NameIn(kEstimateKindNames, estimate.kind)},
            {"bytes", estimate.bytes},
            {"low_bytes", estimate.low},
            {"high_bytes", estimate.high},
            {"site", estimate.site ? SiteToJson(*estimate.site) : Json()}};
  });
}

Json FiguresToJson(const CardProfile& card) {
  Json json = Json::object();
  for (const auto& [name, figure] : card.figures) {
    json[name] = {{"range", {figure.low, figure.usual, figure.high}}, {"source", figure.source}};
  }
  return json;
}

Json ListOfSites(const std::vector<Site>& sites) {
  return Each(sites, [](const Site& site) { return SiteToJson(site); });
}

Json ReachToJson(const DryRun& run) {
  return {{"end", run.came_to_its_end()},
          {"steps", OrNull(run.steps)},
          {"skipped_steps", run.skipped_steps},
          {"not_reached", ListOfSites(run.not_reached)}};
}

Json CardToJson(const CardNeeds& card) {
  const OutsideBytes& outside = card.outside;
  return {{"ranks", card.ranks},
          {"guests", card.guests},
          {"processes", card.processes},
          {"needs_bytes", card.needs},
          {"peak_bytes", card.tensors},
          {"outside",
           {{"context", outside.context},
            {"nccl", outside.nccl},
            {"libraries", outside.libraries},
            {"graphs", outside.graphs}}},
          {"site", card.site ? SiteToJson(*card.site) : Json()}};
}

void AddFit(const Fit& fit, Json& json) {
  json["verdict"] = NameIn(kFitVerdictNames, fit.verdict);
  json["fits"] = fit.fits();
  json["largest"] = fit.fits() && !fit.is_smallest ? OrNull(fit.value) : Json();
  json["smallest"] = fit.fits() && fit.is_smallest ? OrNull(fit.value) : Json();
  json["needs_bytes"] = OrNull(fit.needs);
  json["cards"] = fit.cards;
}

Json AlternativeToJson(const Fit& fit) {
  const auto name = [](std::string* out, const Remedy& remedy) { *out += NameIn(kRemedyNames, remedy.kind); };
  Json json = {{"change", absl::StrJoin(fit.remedies, "+", name)},
               {"how", absl::StrJoin(HowLines(fit), "\n")},
               {"changes_results", fit.changes_results()},
               {"effects", EffectWords(fit)},
               {"card", fit.card},
               {"may_need_more", fit.may_need_more}};
  AddFit(fit, json);
  return json;
}

Json HostToJson(const HostNeeds& host) {
  constexpr std::array kWhen = {"", "before_steps", "in_steps", "after_steps"};
  return {{"needs_bytes", host.needs() > 0 ? Json(host.needs()) : Json()},
          {"capacity_bytes", host.limit > 0 ? Json(host.limit) : Json()},
          {"tensor_bytes", host.tensors},
          {"pinned_bytes", host.pinned},
          {"other_bytes", host.other},
          {"forecast_bytes", host.forecast},
          {"ranks", host.ranks},
          {"workers", host.workers},
          {"when", host.when != HostNeeds::When::kUnknown ? Json(NameIn(kWhen, host.when)) : Json()},
          {"site", host.site ? SiteToJson(*host.site) : Json()}};
}

}  // namespace

Json DryRunToJson(const std::optional<DryRun>& run) {
  if (!run) return {};
  return {{"card", run->card},
          {"message", Sentence(*run)},
          {"stopped", run->stop != DryRun::Stop::kNone ? Json(NameIn(kStopNames, run->stop)) : Json()},
          {"steps", OrNull(run->steps)},
          {"reached", ReachToJson(*run)},
          {"ranks", run->ranks},
          {"doubts", DoubtsToJson(*run)},
          {"more_doubts", run->more_doubts},
          {"estimates", EstimatesToJson(*run)},
          {"made_up_reads", ListOfSites(run->reads)},
          {"refusal", run->refusal ? Json(Sentence(*run->refusal)) : Json()}};
}

Json EngineToJson(const Report& report) {
  const EngineMemory* fullest = FullestEngine(report);
  const std::optional<EngineStart> start = report.dry_run ? report.dry_run->engine : std::nullopt;
  if (fullest == nullptr && !start) return {};
  const EngineMemory memory = fullest != nullptr ? *fullest : EngineMemory();
  return {{"name", "vllm"},
          {"version", start ? Json(start->version) : Json()},
          {"outcome", start ? Json(NameIn(kEngineOutcomeNames, start->outcome)) : Json()},
          {"weights_bytes", memory.weights},
          {"activations_bytes", memory.activations},
          {"graphs_bytes", memory.graphs},
          {"kv_cache_bytes", start && start->lacks_memory() ? 0 : memory.kv_cache},
          {"kv_cache_tokens", start ? Json(start->tokens) : Json()},
          {"context_tokens", start ? Json(start->context) : Json()}};
}

std::string RenderJson(const FitAnswer& answer) {
  const DeviceUsage* card = answer.report != nullptr ? BusiestCard(*answer.report) : nullptr;
  Json json = {{"format", "memtrace-fit"},
               {"version", 1},
               {"card", answer.card.name},
               {"capacity_bytes", answer.card.profile.capacity}};
  AddFit(answer.fit, json);
  json["message"] = VerdictSentence(answer);
  json["torch"] = TorchOf(answer).empty() ? Json() : Json(TorchOf(answer));
  json["reached"] = ReachToJson(answer.run);
  json["by_card"] = Each(CardsOf(answer), CardToJson);
  json["host"] = HostToJson(answer.host);
  json["offloaded_bytes"] = answer.host.offloaded();
  json["engine"] = answer.report != nullptr ? EngineToJson(*answer.report) : Json();
  json["out_of_memory"] = nullptr;
  if (const std::optional<Overflow>& overflow = answer.overflow) {
    json["out_of_memory"] = {{"step", overflow->step},
                             {"site", overflow->site ? SiteToJson(*overflow->site) : Json()},
                             {"forecast", overflow->is_forecast}};
  }
  json["peak_bytes"] = card != nullptr ? Json(card->peak.bytes) : Json();
  json["floor_bytes"] = card != nullptr ? Json(FloorOf(ModelState(*answer.report))) : Json();
  json["doubts"] = DoubtsToJson(answer.run);
  json["estimates"] = EstimatesToJson(answer.run);
  json["alternatives"] = Each(answer.alternatives, AlternativeToJson);
  json["dry_run"] = DryRunToJson(answer.run);
  json["peak_sites"] = card != nullptr ? SitesToJson(card->peak, /*in_full=*/false) : Json::array();
  json["advice"] = AdviceSentences(answer);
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
            {"context_source", card.context_source},
            {"estimates", FiguresToJson(card)}};
  });
  return DumpJson({{"format", "memtrace-cards"}, {"version", 1}, {"cards", list}});
}

}  // namespace memtrace
