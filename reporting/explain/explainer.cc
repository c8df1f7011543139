#include "reporting/explain/explainer.h"

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "reporting/explain/advice.h"
#include "reporting/explain/call_tree.h"
#include "reporting/explain/categorizer.h"
#include "reporting/explain/kept_graphs.h"
#include "reporting/explain/layers.h"
#include "reporting/explain/leaks.h"
#include "reporting/explain/loops.h"
#include "reporting/explain/mapped_parameters.h"
#include "reporting/explain/memory_samples.h"
#include "reporting/explain/survivors.h"

namespace memtrace {
namespace {

// One observer for all the parts, so that an event costs one virtual call.
class Explainer final : public Analysis {
 public:
  explicit Explainer(const ProcessState& state)
      : state_(state),
        categorizer_(state),
        tree_(state, categorizer_.roles()),
        survivors_(state, categorizer_.roles()),
        graphs_(state),
        memory_(state),
        mapped_(state) {}

  void OnOpening(const Opening& opening) override {
    categorizer_.OnOpening(opening);
    tree_.OnOpening(opening);
    survivors_.OnOpening(opening);
    memory_.OnOpening(opening);
    mapped_.OnOpening(opening);
  }

  void OnAlloc(const Block& block) override {
    categorizer_.OnAlloc(block);
    tree_.OnAlloc(block);
    survivors_.OnAlloc(block);
    graphs_.OnAlloc(block);
    memory_.OnAlloc(block);
  }

  void OnFree(const Block& block) override {
    categorizer_.OnFree(block);
    survivors_.OnFree(block);
    memory_.OnFree(block);
    if (block.saved()) tree_.OnSavedBlockFreed(block);
    if (!block.is_tensor()) mapped_.OnFree(block);
  }

  void OnSaved(const Block& block) override {
    categorizer_.OnSaved(block);
    tree_.OnSaved(block);
  }

  void OnCarry(ContextId context, Nanos age) override { graphs_.OnCarry(context, age); }

  void OnParameter(const Block& block, std::int64_t offset, std::int64_t size) override {
    categorizer_.OnParameter(block, offset, size);
    mapped_.OnParameter(block, offset, size);
  }

  void OnBackwardBegin(ContextId context) override {
    categorizer_.OnBackwardBegin(context);
    tree_.OnBackwardBegin(context);
    graphs_.OnBackwardBegin(context);
  }

  void OnBackwardEnd() override { categorizer_.OnBackwardEnd(); }
  void OnMemory(const MemorySample& sample) override { memory_.OnMemory(sample); }
  void OnStepMark() override { tree_.OnStepMark(); }

  void OnOom(const OomEvent& oom) override {
    constexpr std::size_t kMaxOoms = 4096;
    if (oom_contexts_.size() >= kMaxOoms) oom_contexts_.erase(std::next(oom_contexts_.begin(), kMaxOoms / 2));
    oom_contexts_[oom.time] = oom.context;
  }

  void OnShutdown() override {
    categorizer_.OnShutdown();
    survivors_.Close();
  }

  void OnEnd() override {
    survivors_.Close();
    tree_.OnEnd();
    graphs_.OnEnd();
  }

  void Describe(const Snapshot& snapshot, Sites& sites, Holding& holding) override {
    if (snapshot.gauge != format::Gauge::kTensors && snapshot.gauge != format::Gauge::kGated) return;
    std::map<ContextId, GroupUsage> activations;
    const Block* newest = nullptr;
    for (const Block& block : snapshot.blocks) {
      const Category category = categorizer_.CategoryOf(block);
      holding.categories[static_cast<std::size_t>(category)] += block.size;
      if (category == Category::kActivations) {
        activations[block.context].bytes += block.size;
        activations[block.context].count += block.count;
      }
      if (newest == nullptr || block.youngest >= newest->youngest) newest = &block;
    }
    holding.activation_modules = ByModule(activations, sites);
    holding.mapped_parameter_bytes = mapped_.BytesAt(snapshot.device, snapshot.at);

    const std::vector<Loop>& loops = Loops(sites);
    if (!loops.empty()) holding.step = StepOf(loops.front(), snapshot.at.time);
    const auto oom = oom_contexts_.find(snapshot.at.time);
    if (oom != oom_contexts_.end()) {
      holding.phase = PhaseName(PhaseOf(oom->second, holding.step.has_value()));
    } else if (newest != nullptr) {
      holding.phase = PhaseName(PhaseOf(newest->context, holding.step.has_value() || newest->saved()));
    }
  }

  void Finish(const Results& results, ProcessReport& process) override {
    const std::vector<Loop>& loops = Loops(results.sites);
    if (!loops.empty()) {
      process.steps = loops.front().clock.steps();
      process.step_detail = DescribeSteps(tree_, loops.front(), results.sites);
    }
    memory_.Fill(process.memory);
    const LeakEvidence evidence{loops, survivors_, graphs_, categorizer_};
    FindLeaks(evidence, results.sites, process);
    PlaceOutsideMemory(evidence, results.sites, process.memory);
    for (DeviceUsage& device : process.devices) {
      for (const Category category : {Category::kParameters, Category::kGradients, Category::kOptimizer}) {
        const auto column = static_cast<std::size_t>(category);
        device.category_peaks[column] = categorizer_.highs(device.device).by_category[column];
      }
      device.category_timeline = categorizer_.timeline().Points(device.device);
      Advise(device, categorizer_, graphs_, results.sites, process);
    }
  }

 private:
  const std::vector<Loop>& Loops(Sites& sites) {
    if (!loops_) loops_ = FindLoops(tree_, sites);
    return *loops_;
  }

  // What fails or dies comes after the loop's last allocation, and still within its last step.
  [[nodiscard]] std::optional<std::int64_t> StepOf(const Loop& loop, Nanos time) const {
    if (loop.clock.Contains(time)) return loop.clock.StepAt(time);
    if (time < loop.clock.start()) return std::nullopt;
    const auto oom = oom_contexts_.find(time);
    if (oom == oom_contexts_.end() && (state_.exit || time < state_.now.time)) return std::nullopt;
    if (loop.head == CallTree::kMarks) return loop.clock.steps();
    const Nanos latest = tree_.beats().back().time;
    return latest < loop.clock.end() ? std::optional(loop.clock.steps() - 1) : std::nullopt;
  }

  Phase PhaseOf(ContextId context, bool in_step) {
    const Role role = categorizer_.roles().Of(context);
    if (role.phase != Phase::kUnknown || role.zone != Zone::kPlain || !in_step) return role.phase;
    return role.hint == Hint::kData ? Phase::kInput : Phase::kForward;
  }

  static std::vector<GroupUsage> ByModule(const std::map<ContextId, GroupUsage>& by_context, Sites& sites) {
    std::map<std::string, GroupUsage> by_label;
    for (const auto& [context, usage] : by_context) {
      GroupUsage& sum = by_label[ModuleLabel(context, sites)];
      sum.bytes += usage.bytes;
      sum.count += usage.count;
    }
    std::vector<GroupUsage> groups;
    for (const auto& [label, usage] : by_label) groups.push_back({label, usage.bytes, usage.count});
    std::ranges::stable_sort(groups, std::greater(), &GroupUsage::bytes);
    return groups;
  }

  const ProcessState& state_;
  Categorizer categorizer_;
  CallTree tree_;
  Survivors survivors_;
  KeptGraphs graphs_;
  MemorySamples memory_;
  MappedParameters mapped_;
  std::map<Nanos, ContextId> oom_contexts_;
  std::optional<std::vector<Loop>> loops_;
};

}  // namespace

std::unique_ptr<Analysis> MakeExplainer(const ProcessState& state) { return std::make_unique<Explainer>(state); }

}  // namespace memtrace
