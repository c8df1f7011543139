// The report as `memtrace report --json` prints it.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

#include "reporting/model/report.h"

namespace memtrace {

inline constexpr std::string_view kReportFormat = "memtrace-report";
inline constexpr int kReportVersion = 1;

nlohmann::ordered_json ReportToJson(const Report& report);
nlohmann::ordered_json SiteToJson(const Site& site);
nlohmann::ordered_json StackToJson(const Stack& stack);

// Indented, with a final newline.
std::string DumpJson(const nlohmann::ordered_json& json);
std::string RenderJson(const Report& report);

}  // namespace memtrace
