#include "shim/process/settings.h"

#include <cstdlib>

#include "shim/base/notice.h"

namespace memtrace::shim {

std::string_view Variable(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): read before the program has threads
  return value != nullptr ? value : "";
}

Settings ReadSettings(bool unset_bad) {
  Settings settings;
  for (const format::Setting& setting : format::kSettings) {
    const std::string_view text = Variable(setting.variable);
    if (text.empty() || setting.parse(text, settings)) continue;
    Notice("ignoring ", setting.variable, "=", Text<200>::Of(Printable{text}), ": it accepts ", setting.accepts, '.');
    if (unset_bad) unsetenv(setting.variable);  // NOLINT(concurrency-mt-unsafe)
  }
  return settings;
}

}  // namespace memtrace::shim
