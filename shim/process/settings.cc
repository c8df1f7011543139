#include "shim/process/settings.h"

#include <cstdlib>

#include "format/secrets.h"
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
    Text<200> shown;
    format::RedactText(text, [&shown](std::string_view piece) { shown.Add(Printable{piece}); });
    Notice("ignoring ", setting.variable, "=", shown, ": it accepts ", setting.accepts, '.');
    if (unset_bad) unsetenv(setting.variable);  // NOLINT(concurrency-mt-unsafe)
  }
  return settings;
}

}  // namespace memtrace::shim
