// What `memtrace fit` prints.
#pragma once

#include <string>
#include <vector>

#include "reporting/model/fit.h"
#include "reporting/util/terminal.h"

namespace memtrace {

std::string RenderText(const FitAnswer& answer, const Terminal& terminal);
std::string RenderText(const std::vector<CardProfile>& cards, const Terminal& terminal);

}  // namespace memtrace
