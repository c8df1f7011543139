// A comparison in the forms that CI systems show.
#pragma once

#include <cstddef>
#include <string>

#include "reporting/gate/comparison.h"

namespace memtrace::gate {

std::string ComparisonJunit(const Comparison& comparison, std::size_t sites);
std::string ComparisonMarkdown(const Comparison& comparison, std::size_t sites);
// GitHub Actions workflow commands. Files are named relative to the folder `workspace` where they are inside it.
std::string GitHubAnnotations(const Comparison& comparison, const std::string& workspace);

}  // namespace memtrace::gate
